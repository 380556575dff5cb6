#include "gemm/rig.hpp"

#include "support/call.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

Dims batched(const GemmCase& problem, bool shared, int64_t rows, int64_t columns) {
  return problem.batch == 0 || shared ? Dims{rows, columns} : Dims{problem.batch, rows, columns};
}

Dims bias_shape(const GemmCase& problem) {
  if (problem.bias_type == DType::none) return {0};
  return problem.batch == 0 || problem.shared == Shared::bias ? Dims{problem.n}
                                                              : Dims{problem.batch, problem.n};
}

uint64_t seed_of(const GemmCase& problem) { return (problem.m * 1000003 + problem.n) * 1000003 + problem.k; }

}  // namespace

Rig::Rig(const GemmCase& problem, Device device)
    : Rig(problem, device, random_contents(Kernel::parse(problem.kernel).a, seed_of(problem)),
          random_contents(Kernel::parse(problem.kernel).w, seed_of(problem) + 1)) {}

Rig::Rig(const GemmCase& problem, Device device, const Contents& a, const Contents& w)
    : problem_(problem),
      device_(device),
      kernel_(Kernel::parse(problem.kernel)),
      a_(device, kernel_.a, batched(problem, problem.shared == Shared::a, problem.m, problem.k),
         {problem.a, problem.factors, problem.shared == Shared::scales, problem.scale_types}),
      w_(device, kernel_.w, batched(problem, problem.shared == Shared::w, problem.n, problem.k),
         {problem.w, problem.factors, problem.shared == Shared::scales, problem.scale_types}),
      bias_(device, problem.bias_type, bias_shape(problem), problem.factors),
      out_(device, problem.out_type, batched(problem, false, problem.m, problem.n), problem.out) {
  a_.fill(a);
  w_.fill(w);
  if (problem.bias_type != DType::none) bias_.fill(normal(seed_of(problem) + 2, 8));
  if (problem.accumulate) {
    out_.fill(normal(seed_of(problem) + 3, 8));
    initial_out_ = out_.image();
  }
  if (problem.packed) packed_.emplace(w_.operand(), kernel_.a);
}

Gemm Rig::gemm() const {
  Gemm result{a_.operand(), packed_ ? packed_->operand : Operand(w_.operand()), out_.view()};
  if (problem_.constant) result.a.constant = result.w.constant = true;
  if (problem_.bias_type != DType::none) result.options.bias = bias_.view();
  result.options.accumulate = problem_.accumulate;
  result.options.fast_accum = problem_.fast_accum;
  result.options.math = kernel_.math;
  return result;
}

Context Rig::context() const { return context_for(device_, problem_.cap); }

std::vector<Plan> Rig::plans(std::string_view backend) const {
  return only_of(backend, lowmm::plans(gemm(), context()));
}

void Rig::reset_out() const {
  if (problem_.accumulate) {
    out_.restore(initial_out_);
  } else {
    out_.poison();
  }
}

Bytes Rig::run(const Plan* plan) const {
  const Gemm call = gemm();
  const size_t bytes = (plan != nullptr ? *plan : lowmm::plan(call, {}, context())).workspace_bytes();
  reset_out();
  with_workspace(device_, context(), bytes, [&](const Context& with) { lowmm::gemm(call, with, plan); });
  return out_.image();
}

}  // namespace lowmm::test
