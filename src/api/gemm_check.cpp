#include "api/gemm_check.hpp"

#include <algorithm>

#include "core/sizes.hpp"
#include "core/window.hpp"

namespace lowmm::api {

using core::text;

Argument check_bias(const View& bias, std::optional<int64_t> batch, int64_t n, const Name& name) {
  if (!is_given(bias, name)) return {};
  require_float_type(bias, name);
  if (bias.shape != Dims{n} && bias.shape != Dims{batch.value_or(1), n} && bias.shape != Dims{1, n}) {
    if (!batch)
      fail(Error::value, name, "has the shape {}, but must be [N], with N = {}", text(bias.shape), n);
    fail(Error::value, name, "has the shape {}, but must be [N] or [B, N], with B = {} and N = {}",
         text(bias.shape), batch.value_or(1), n);
  }
  return check_view(bias, name).swapped(0, 1);
}

void require_same_k(const Dims& w, const Dims& a, std::string_view a_name) {
  if (w[w.size() - 1] == a[a.size() - 1]) return;
  fail(Error::value, {"w"}, "has the shape {}, but {} has {}, and their last dimensions (K) must be equal",
       text(w), a_name, text(a));
}

Math check_math(Math math) {
  if (math > Math::tf32)
    fail(Error::value, {"math"}, "is {}, but must be full or tf32", static_cast<int>(math));
  return math;
}

core::GemmProblem settled(core::GemmProblem problem) {
  for (int64_t* dim : {&problem.batch, &problem.m, &problem.n}) *dim = std::max<int64_t>(*dim, 1);
  if (problem.k == 0) problem.a = problem.w = core::no_elements(0);
  if (problem.a.format.element != DType::f32 && problem.w.format.element != DType::f32)
    problem.math = Math::full;
  problem.a.rows = problem.m;
  problem.w.rows = problem.n;
  return problem;
}

CheckedGemm::CheckedGemm(const Gemm& gemm)
    : a_(check_operand(gemm.a, "a")),
      w_(check_operand(gemm.w, "w")),
      out_(check_float_matrix(gemm.out, {"out"})),
      accumulate_(gemm.options.accumulate),
      fast_accum_(gemm.options.fast_accum),
      math_(check_math(gemm.options.math)) {
  if (gemm.a.packing != Packing::plain) fail(Error::value, {"a"}, "is packed, but only w may be");
  check_shapes(gemm);
  bias_ = check_bias(gemm.options.bias, out_.batch(), out_.columns(), {"bias"});
  require_one_device({&a_, &w_, &out_, &bias_});
}

void CheckedGemm::check_shapes(const Gemm& gemm) const {
  const Dims& a_shape = gemm.a.data.shape;
  const Dims& w_shape = gemm.w.data.shape;
  require_same_k(w_shape, a_shape, "a");
  if (a_.batch != w_.batch && a_.batch != 1 && w_.batch != 1) {
    fail(Error::value, {"w"}, "has the shape {}, but a has {}, and their batches must be equal or 1",
         text(w_shape), text(a_shape));
  }
  const int64_t batch = a_.batch == 1 ? w_.batch : a_.batch;
  const int64_t m = a_.matrix.rows;
  const int64_t n = w_.matrix.rows;
  if (out_.rows() != m || out_.columns() != n || (batch != 1 && out_.batch() != batch)) {
    fail(Error::value, {"out"}, "has the shape {}, but a {} and w {} give {}", text(gemm.out.shape),
         text(a_shape), text(w_shape), text(batch == 1 ? Dims{m, n} : Dims{batch, m, n}));
  }
}

void CheckedGemm::check_memory(const Context& context) const {
  api::check_memory(inputs(), {&out_}, context);
}

core::GemmProblem CheckedGemm::problem() const {
  return settled({.batch = out_.batch(),
                  .m = out_.rows(),
                  .n = out_.columns(),
                  .k = a_.matrix.k,
                  .a = a_.matrix,
                  .w = w_.matrix,
                  .out = {out_.array<void>(), bias_.array(), accumulate_},
                  .fast_accum = fast_accum_,
                  .device = out_.device,
                  .math = math_});
}

}  // namespace lowmm::api
