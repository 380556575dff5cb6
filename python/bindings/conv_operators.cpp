// The operators for convolutions.
#include <array>

#include "operators.hpp"

namespace lowmm::bindings {
namespace {

std::array<int, 3> per_axis(const std::vector<int64_t>& values, size_t at) {
  return {saturated(values.at(at)), saturated(values.at(at + 1)), saturated(values.at(at + 2))};
}

// `window` is the stride, the dilation, and the padding before and after, each along D, H and W.
void conv3d_op(Arguments& args, const Parts& x, const std::string& x_layout, const Parts& filter,
               const std::string& filter_layout, const Tensor& out, const OptionalTensor& bias,
               const std::vector<int64_t>& window, const OptionalTensor& act_amax, int64_t fp4_block_size,
               int64_t flags, int64_t max_sms, const OptionalTensor& residual) {
  const GemmOptions gemm_options = options_of(args, bias, flags);
  const Conv3d problem{
      args.input(x, x_layout, "x"),
      args.input(filter, filter_layout, "filter"),
      args.output(out, "out"),
      per_axis(window, 0),
      per_axis(window, 3),
      per_axis(window, 6),
      per_axis(window, 9),
      {gemm_options.bias, gemm_options.accumulate, gemm_options.fast_accum, saturated(fp4_block_size),
       args.input(act_amax, "act_amax"), (flags & kAsBf16) != 0, args.input(residual, "residual")}};
  Call call(problem.x.data.device, "x", max_sms);
  call.run<const Conv3d&>(problem, conv3d_plan, conv3d_plans, conv3d);
}

// `padding` is that before and after, each along D, H and W.
void conv3d_prepare_op(Arguments& args, const Tensor& x, const Parts& out, const std::string& layout,
                       int64_t norm, const OptionalTensor& weight, const OptionalTensor& bias, double eps,
                       int64_t groups, int64_t flags, const std::vector<int64_t>& padding,
                       const OptionalTensor& input_scale) {
  const View from = args.input(x, "x");
  const MutableOperand to = args.output(out, layout, "out");
  const Conv3dPrepareOptions options{
      {static_cast<ChannelNorm::Kind>(norm), args.input(weight, "norm.weight"), args.input(bias, "norm.bias"),
       static_cast<float>(eps), saturated(groups)},
      {static_cast<Activation::Kind>(flags >> kActivationShift)},
      per_axis(padding, 0),
      per_axis(padding, 3),
      args.input(input_scale, "input_scale")};
  Call call(from.device, "x");
  conv3d_prepare(from, to, call.context(conv3d_prepare_workspace_bytes(from, to.format, options)), options);
}

void conv3d_phase_filter_op(Arguments& args, const Parts& filter, const std::string& layout,
                            const Tensor& out, const std::vector<int64_t>& factors) {
  const Operand from = args.input(filter, layout, "filter");
  conv3d_phase_filter(from, args.output(out, "out"), Call(from.data.device, "filter").context(),
                      per_axis(factors, 0));
}

// `factors` are those of the phases, and then of the shortcut.
void conv3d_interleave_op(Arguments& args, const Tensor& phases, const Tensor& out,
                          const OptionalTensor& shortcut, const std::vector<int64_t>& factors) {
  const View from = args.input(phases, "phases");
  conv3d_interleave(from, args.output(out, "out"), Call(from.device, "phases").context(),
                    {per_axis(factors, 0), args.input(shortcut, "shortcut"), per_axis(factors, 3)});
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(lowmm, library) {
  library.def(
      "conv3d(Tensor[] x, str x_layout, Tensor[] filter, str filter_layout, Tensor(a!) out, Tensor? bias, "
      "int[] window, Tensor? act_amax, int fp4_block_size, int flags, int max_sms, Tensor? residual) -> ()");
  library.def(
      "conv3d_prepare(Tensor x, Tensor(a!)[] out, str layout, int norm, Tensor? weight, Tensor? bias, "
      "float eps, int groups, int flags, int[] padding, Tensor? input_scale) -> ()");
  library.def("conv3d_phase_filter(Tensor[] filter, str layout, Tensor(a!) out, int[] factors) -> ()");
  library.def("conv3d_interleave(Tensor phases, Tensor(a!) out, Tensor? shortcut, int[] factors) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(lowmm, CompositeExplicitAutograd, library) {
  library.impl("conv3d", boxed<conv3d_op>);
  library.impl("conv3d_prepare", boxed<conv3d_prepare_op>);
  library.impl("conv3d_phase_filter", boxed<conv3d_phase_filter_op>);
  library.impl("conv3d_interleave", boxed<conv3d_interleave_op>);
}

}  // namespace lowmm::bindings
