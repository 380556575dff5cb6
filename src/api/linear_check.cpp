#include "api/linear_check.hpp"

#include <cmath>

#include "api/gemm_check.hpp"
#include "api/grouped_check.hpp"
#include "api/overlap.hpp"
#include "core/sizes.hpp"
#include "cuda/quantize/transposed_source.hpp"

namespace lowmm::api {

using core::text;

Argument check_norm(const RmsNorm& norm, int64_t k) {
  const Name name{"norm", ".weight"};
  if (!is_given(norm.weight, name)) return {};
  require_float_type(norm.weight, name);
  if (norm.weight.shape != Dims{k})
    fail(Error::value, name, "has the shape {}, but must be [K], with K = {}", text(norm.weight.shape), k);
  if (!std::isfinite(norm.eps) || norm.eps < 0)
    fail(Error::value, {"norm", ".eps"}, "is {}, but must be finite and not negative", norm.eps);
  if (!std::isfinite(norm.offset))
    fail(Error::value, {"norm", ".offset"}, "is {}, but must be finite", norm.offset);
  return check_view(norm.weight, name);
}

Argument check_input_scale(const View& scale, const Format& format) {
  const Name name{"input_scale"};
  if (!is_given(scale, name)) return {};
  if (!format.scaled) fail(Error::value, name, "is given, but x is not being quantized");
  if (format.offset || format.narrow_scale == DType::e8m0)
    fail(Error::value, name, "is given, but {} always searches for its scales", format.name());
  require_fp32(scale, name);
  return check_one_value(scale, name);
}

Argument check_like(const View& view, const Name& name, const View& other, const Name& other_name) {
  if (!is_given(view, name)) return {};
  require_same_shape(view, name, other, other_name);
  return check_float_matrix(view, name);
}

CheckedLinear::CheckedLinear(const Linear& linear) {
  const LinearOptions& options = linear.options;
  require_rank(linear.x.data, {"x"}, 2, "[M, K]");
  require_rank(linear.w.data, {"w"}, 2, "[N, K]");
  x_ = check_operand(linear.x, "x");
  if (linear.x.packing != Packing::plain) fail(Error::value, {"x"}, "is packed, but only w may be");
  w_ = check_operand(linear.w, "w");
  out_ = check_float_matrix(linear.out, {"out"});
  const auto act = core::ActivationRule::of(options.act);
  check_shapes(linear, act);
  const core::Prologue prologue = check_prologue(linear);
  bias_ = check_bias(options.bias, std::nullopt, w_.matrix.rows, {"bias"});
  residual_ = check_like(options.residual, {"residual"}, linear.out, {"out"});
  require_one_device({&x_, &w_, &out_, &bias_, &residual_});
  require_one_device({&x_, &gain_, &input_scale_});

  const core::Output out = output(act);
  problem_ = {.gemm = settled({.m = x_.matrix.rows,
                               .n = std::max<int64_t>(w_.matrix.rows, act.gated ? 2 : 1),
                               .k = x_.matrix.k,
                               .a = x_.matrix,
                               .w = w_.matrix,
                               .out = out,
                               .fast_accum = options.fast_accum,
                               .device = out_.device,
                               .math = check_math(options.math)}),
              .prologue = x_.matrix.k > 0 ? prologue : core::Prologue{},
              .epilogue = {act, out.accumulate ? core::Array{} : residual_.array_along_k()}};
}

void CheckedLinear::check_shapes(const Linear& linear, const core::ActivationRule& act) const {
  const Dims& x_shape = linear.x.data.shape;
  const Dims& w_shape = linear.w.data.shape;
  require_same_k(w_shape, x_shape, "x");
  const int64_t n = w_.matrix.rows;
  if (act.gated && n % 2 != 0) {
    fail(Error::value, {"w"},
         "has {} rows, but {} needs an even number: a gate and an up row for each output", n,
         linear.options.act.name());
  }
  if (const Dims expected{x_.matrix.rows, act.gated ? n / 2 : n}; linear.out.shape != expected) {
    fail(Error::value, {"out"}, "has the shape {}, but x {} and w {} give {}{}", text(linear.out.shape),
         text(x_shape), text(w_shape), text(expected), act.gated ? " under a gated activation" : "");
  }
}

core::Prologue CheckedLinear::check_prologue(const Linear& linear) {
  const LinearOptions& options = linear.options;
  const Format& given = x_.matrix.format;
  const bool quantized = given.scaled || core::element_bytes(given.element) == 1;
  Format format = options.activations;
  if (format == Format{}) format = linear.w.activations.scaled && !quantized ? linear.w.activations : given;
  if (format != given) require_known(format, {"activations"});
  gain_ = check_norm(options.norm, x_.matrix.k);
  if (quantized && gain_.type != DType::none)
    fail(Error::value, {"norm"}, "is given, but x is quantized already, to {}", given.name());
  if (quantized && format != given) {
    fail(Error::value, {"activations"}, "is {}, but x is quantized already, to {}", format.name(),
         given.name());
  }
  if (format == given) format = {};
  input_scale_ = check_input_scale(options.input_scale, format);
  return {{gain_.array_along_k(), options.norm.eps, options.norm.offset}, format, input_scale_.array()};
}

// Every GEMM kernel can add a residual that is laid out as the output is.
core::Output CheckedLinear::output(const core::ActivationRule& act) const {
  const auto offset = static_cast<int64_t>(residual_.address() - out_.address());
  const bool adds =
      !act.present() && residual_.type == out_.type && residual_.strides == out_.strides && offset % 16 == 0;
  return {out_.array_along_k<void>(), bias_.array(), adds, adds ? offset : 0};
}

planning::LinearTraits CheckedLinear::traits() const {
  const core::GemmProblem& gemm = problem_.gemm;
  // No step keeps more than this for an element, with its padding.
  if (core::capped_product(core::capped_product(gemm.m, gemm.n + 2 * gemm.k + 96), 4) == core::kTooLarge)
    fail(Error::value, {"x"}, "is so large that the byte count of its rows in the workspace overflows");
  const core::Prologue& prologue = problem_.prologue;
  int64_t bytes = prologue.converts() ? quantizer_bytes(prologue.format, gemm.device) : 0;
  if (gemm.device.kind == Device::cuda && !prologue.norm.present())
    bytes +=
        static_cast<int64_t>(cuda::transposing_bytes(gemm.a.elements, prologue.format, 1, gemm.m, gemm.k));
  return {planning::traits_of(problem_), gemm.device.kind, bytes};
}

void CheckedLinear::check_memory(const Context& context) const {
  const Argument residual = unless_same(residual_, out_);
  api::check_memory({&x_, &w_, &bias_}, {&out_}, context);
  api::check_memory({&gain_, &input_scale_, &residual}, {&out_}, context);
}

}  // namespace lowmm::api
