// The operators for linear layers and their norm.
#include <array>

#include "operators.hpp"

namespace lowmm::bindings {
namespace {

RmsNorm norm_of(Arguments& args, const OptionalTensor& gain, double eps, double offset) {
  return {args.input(gain, "norm.weight"), static_cast<float>(eps), static_cast<float>(offset)};
}

LinearOptions linear_options(Arguments& args, const OptionalTensor& bias, const OptionalTensor& residual,
                             const OptionalTensor& input_scale, const RmsNorm& norm, int64_t flags) {
  const GemmOptions gemm_options = options_of(args, bias, flags);
  return {.norm = norm,
          .input_scale = args.input(input_scale, "input_scale"),
          .bias = gemm_options.bias,
          .act = {static_cast<Activation::Kind>(flags >> kActivationShift), (flags & kInterleaved) != 0},
          .residual = args.input_rows(residual, "residual"),
          .fast_accum = gemm_options.fast_accum,
          .math = gemm_options.math};
}

// Host time bounds an eager model, so the usual calls have operators with few arguments and no lists.
Tensor linear_op(Arguments& args, const Tensor& x, const Tensor& w, const std::string& w_layout,
                 int64_t flags, const OptionalTensor& bias, const OptionalTensor& residual,
                 const OptionalTensor& input_scale, const OptionalTensor& gain, double eps, double offset) {
  Linear problem{{args.input_rows(x, "x")},
                 args.input({&w, 1}, w_layout, "w"),
                 {},
                 linear_options(args, bias, residual, input_scale, norm_of(args, gain, eps, offset), flags)};
  const View& rows = problem.x.data;
  Call call(rows.device, "x");

  std::vector<int64_t> shape = x.sizes().vec();
  shape.at(shape.size() - 1) = problem.w.data.shape[0] / (problem.options.act.gated() ? 2 : 1);
  static const std::array kTypes{aoti_torch_dtype_float32(), aoti_torch_dtype_bfloat16(),
                                 aoti_torch_dtype_float16()};
  const int32_t dtype = kTypes.at(flags >> kResultTypeShift & 3);
  const OptionalTensor out = try_allocate(shape, dtype, rows.device);
  if (!out)
    out_of_memory(rows.shape[0] * shape.back() * aoti_torch_dtype_element_size(dtype), rows.device, "out");
  problem.out = args.output_rows(*out, "out");
  call.run_linear(problem);
  return *out;
}

void linear_out_op(Arguments& args, const Tensor& x, const Tensor& w, const std::string& w_layout,
                   int64_t flags, const OptionalTensor& bias, const OptionalTensor& residual,
                   const OptionalTensor& input_scale, const OptionalTensor& gain, double eps, double offset,
                   const Tensor& out) {
  const Linear problem{
      {args.input_rows(x, "x")},
      args.input({&w, 1}, w_layout, "w"),
      args.output_rows(out, "out"),
      linear_options(args, bias, residual, input_scale, norm_of(args, gain, eps, offset), flags)};
  Call(problem.x.data.device, "x").run_linear(problem);
}

// Any operands and options. Empty `activations` leave the choice to the library.
void linear_general_op(Arguments& args, const Parts& x, const std::string& x_layout, const Parts& w,
                       const std::string& w_layout, const Tensor& out, int64_t flags,
                       const OptionalTensor& bias, const OptionalTensor& residual,
                       const OptionalTensor& input_scale, const OptionalTensor& gain, double eps,
                       double offset, const std::string& activations, double alpha, double limit,
                       int64_t max_sms) {
  Linear problem{
      (flags & kAsRows) != 0 ? Operand{args.input_rows(x.at(0), "x")} : args.input(x, x_layout, "x"),
      args.input(w, w_layout, "w"), args.output_rows(out, "out"),
      linear_options(args, bias, residual, input_scale, norm_of(args, gain, eps, offset), flags)};
  if (!activations.empty()) problem.options.activations = Layout::parse(activations).format;
  problem.options.act.alpha = static_cast<float>(alpha);
  problem.options.act.limit = static_cast<float>(limit);
  Call(problem.x.data.device, "x", max_sms).run_linear(problem);
}

// `sum` holds one tensor or none.
void rms_norm_op(Arguments& args, const Tensor& x, const Tensor& gain, double eps, double offset,
                 const Parts& out, const std::string& layout, const OptionalTensor& residual,
                 const Parts& sum, const OptionalTensor& input_scale) {
  const View rows = args.input_rows(x, "x");
  const MutableOperand to =
      out.size() == 1 ? MutableOperand{args.output_rows(out[0], "out")} : args.output(out, layout, "out");
  const NormOptions options{args.input_rows(residual, "residual"),
                            sum.empty() ? MutableView{} : args.output_rows(sum[0], "sum"),
                            args.input(input_scale, "input_scale")};
  Call call(rows.device, "x");
  rms_norm(rows, norm_of(args, gain, eps, offset), to,
           call.context(rms_norm_workspace_bytes(rows, Layout::parse(layout).format)), options);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(lowmm, library) {
  library.def(
      "linear(Tensor x, Tensor w, str w_layout, int flags, Tensor? bias, Tensor? residual, "
      "Tensor? input_scale, Tensor? gain, float eps, float offset) -> Tensor");
  library.def(
      "linear_out(Tensor x, Tensor w, str w_layout, int flags, Tensor? bias, Tensor? residual, "
      "Tensor? input_scale, Tensor? gain, float eps, float offset, Tensor(a!) out) -> ()");
  library.def(
      "linear_general(Tensor[] x, str x_layout, Tensor[] w, str w_layout, Tensor(a!) out, int flags, "
      "Tensor? bias, Tensor? residual, Tensor? input_scale, Tensor? gain, float eps, float offset, "
      "str activations, float alpha, float limit, int max_sms) -> ()");
  library.def(
      "rms_norm(Tensor x, Tensor gain, float eps, float offset, Tensor(a!)[] out, str layout, "
      "Tensor? residual, Tensor(b!)[] sum, Tensor? input_scale) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(lowmm, CompositeExplicitAutograd, library) {
  library.impl("linear", boxed<linear_op>);
  library.impl("linear_out", boxed<linear_out_op>);
  library.impl("linear_general", boxed<linear_general_op>);
  library.impl("rms_norm", boxed<rms_norm_op>);
}

}  // namespace lowmm::bindings
