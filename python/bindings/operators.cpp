// torch.ops.lowmm. All but pack and linear write into tensors that Python has allocated, so the rules for
// shapes are written once and those operators share one fake kernel.
#include <array>
#include <lowmm/lookup.hpp>
#include <lowmm/quantize_transposed.hpp>

#include "boxing.hpp"
#include "call.hpp"

namespace lowmm::bindings {
namespace {

void quantize_op(Arguments& args, const Tensor& source, const Parts& out, const std::string& layout,
                 const OptionalTensor& scale_ub, const OptionalTensor& scale,
                 const OptionalTensor& global_scale, int64_t rounding, int64_t int4_rule) {
  const View from = args.input(source, "source");
  const MutableOperand to = args.output(out, layout, "out");
  const QuantizeOptions options{args.input(scale_ub, "scale_ub"), args.input(scale, "scale"),
                                static_cast<ScaleRounding>(rounding), static_cast<Int4Rule>(int4_rule),
                                args.input(global_scale, "global_scale")};
  Call call(from.device, "source");
  if (is_volume(from)) {
    conv3d_quantize(from, to, call.context(conv3d_quantize_workspace_bytes(from, to.format)), options);
  } else {
    quantize(from, to, call.context(quantize_workspace_bytes(from, to.format)), options);
  }
}

// `out` is empty if it is left out.
void quantize_transposed_op(Arguments& args, const Tensor& source, const Parts& out,
                            const std::string& layout, const Parts& transposed,
                            const std::string& transposed_layout, const OptionalTensor& group_sizes) {
  const QuantizeTransposed problem{
      args.input(source, "source"), out.empty() ? MutableOperand{} : args.output(out, layout, "out"),
      args.output(transposed, transposed_layout, "transposed"), args.input(group_sizes, "group_sizes")};
  Call call(problem.source.device, "source");
  quantize_transposed(problem, call.context(quantize_transposed_workspace_bytes(problem)));
}

void dequantize_op(Arguments& args, const Parts& source, const std::string& layout, const Tensor& out) {
  const Operand from = args.input(source, layout, "source");
  dequantize(from, args.output(out, "out"), Call(from.data.device, "source").context());
}

void dequantize_rows_op(Arguments& args, const Parts& source, const std::string& layout, const Tensor& rows,
                        const Tensor& out) {
  const Operand from = args.input(source, layout, "source");
  dequantize_rows(from, args.input(rows, "rows"), args.output(out, "out"),
                  Call(from.data.device, "source").context());
}

Tensor pack_op(Arguments& args, const Parts& weights, const std::string& layout,
               const std::string& out_layout) {
  const Operand from = args.input(weights, layout, "weights");
  const Layout& to = Layout::parse(out_layout);
  Call call(from.data.device, "weights");
  const size_t size = to.packed_size();
  Tensor out = allocate(size, from.data.device, "weights");
  const std::span bytes(static_cast<std::byte*>(out.data_ptr()), size);
  if (is_volume(from.data)) {
    pack_filter(from, bytes, call.context(), to.filter);
  } else {
    pack(from, to.activations, bytes, call.context());
  }
  return out;
}

void unpack_op(Arguments& args, const Parts& packed, const std::string& layout, const Parts& out,
               const std::string& out_layout) {
  const Operand from = args.input(packed, layout, "packed");
  const auto undo = is_volume(from.data) ? unpack_filter : unpack;
  undo(from, args.output(out, out_layout, "out"), Call(from.data.device, "packed").context());
}

// The bits of `flags` are those of lowmm/_gemm.py and lowmm/_native.py.
constexpr int64_t kAsRows = 8;
constexpr int64_t kInterleaved = 16;
constexpr int64_t kAsBf16 = 32;
constexpr int kResultTypeShift = 6;
constexpr int kActivationShift = 8;

GemmOptions options_of(Arguments& args, const OptionalTensor& bias, int64_t flags) {
  return {.bias = args.input(bias, "bias"),
          .accumulate = (flags & 1) != 0,
          .fast_accum = (flags & 2) != 0,
          .math = (flags & 4) != 0 ? Math::tf32 : Math::full};
}

void gemm_op(Arguments& args, const Parts& a, const std::string& a_layout, const Parts& w,
             const std::string& w_layout, const Tensor& out, const OptionalTensor& bias, int64_t flags,
             int64_t max_sms) {
  const bool as_rows = (flags & kAsRows) != 0;
  const Gemm problem{as_rows ? Operand{args.input_rows(a.at(0), "a")} : args.input(a, a_layout, "a"),
                     args.input(w, w_layout, "w"),
                     as_rows ? args.output_rows(out, "out") : args.output(out, "out"),
                     options_of(args, bias, flags)};
  Call call(problem.a.data.device, "a", max_sms);
  call.run<const Gemm&>(problem, plan, plans, gemm);
}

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

void grouped_gemm_op(Arguments& args, const Parts& a, const std::string& a_layout, const Parts& w,
                     const std::string& w_layout, const Tensor& out, const OptionalTensor& bias,
                     const Tensor& groups, const OptionalTensor& scatter, int64_t kind, bool along_k,
                     int64_t expected_size, int64_t flags, int64_t max_sms) {
  const GroupedGemm problem{args.input(a, a_layout, "a"),
                            args.input(w, w_layout, "w"),
                            args.output(out, "out"),
                            {static_cast<Groups::Kind>(kind), args.input(groups, "groups.values"),
                             along_k ? Groups::k : Groups::m, args.input(scatter, "scatter"), expected_size},
                            options_of(args, bias, flags)};
  Call call(problem.a.data.device, "a", max_sms);
  call.run<const GroupedGemm&>(problem, grouped_plan, grouped_plans, grouped_gemm);
}

// `parts` holds the tensors of a[0], w[0], a[1] and so on. Each operand has an entry in `counts`, and one in
// the comma-separated `layouts`.
void gemm_list_op(Arguments& args, const Parts& parts, const std::vector<int64_t>& counts,
                  const std::string& layouts, const Parts& out, const Parts& bias, int64_t flags,
                  int64_t max_sms) {
  std::istringstream layout_list(layouts);
  size_t operands = 0;
  size_t used = 0;
  const auto next_operand = [&](std::string_view name) {
    std::string layout;
    std::getline(layout_list, layout, ',');
    Parts own;
    for (int64_t left = counts.at(operands++); left > 0; --left) own.push_back(parts.at(used++));
    return args.input(own, layout, name);
  };
  std::vector<Gemm> problems;
  problems.reserve(out.size());
  for (size_t i = 0; i < out.size(); ++i) {
    problems.push_back({next_operand("a"), next_operand("w"), args.output(out[i], "out"),
                        options_of(args, bias.empty() ? OptionalTensor() : bias.at(i), flags)});
  }
  Call call(problems.at(0).a.data.device, "a", max_sms);
  call.run<std::span<const Gemm>>(problems, grouped_plan, grouped_plans, grouped_gemm);
}

// `rule` is the top k, the scoring, whether to renormalize, the groups and the top groups.
Routing routing_of(Arguments& args, const OptionalTensor& bias, const std::vector<int64_t>& rule,
                   double scale) {
  return {saturated(rule.at(0)),    static_cast<Routing::Scoring>(rule.at(1)),
          rule.at(2) != 0,          args.input(bias, "routing.bias"),
          saturated(rule.at(3)),    saturated(rule.at(4)),
          static_cast<float>(scale)};
}

void route_op(Arguments& args, const Tensor& logits, const OptionalTensor& bias,
              const std::vector<int64_t>& rule, double scale, const Tensor& ids, const Tensor& weights) {
  const View rows = args.input_rows(logits, "logits");
  route(rows, routing_of(args, bias, rule, scale), args.output_rows(ids, "topk_ids"),
        args.output_rows(weights, "topk_weights"), Call(rows.device, "logits").context());
}

// With a `rule`, the router's two tensors are the logits and any bias. Without, the ids and their weights.
void moe_op(Arguments& args, const Parts& x, const std::string& x_layout, const Tensor& router,
            const OptionalTensor& router_values, const std::vector<int64_t>& rule, double scale,
            const Parts& gate_up, const std::string& gate_up_layout, const Parts& down,
            const std::string& down_layout, const Tensor& out, const OptionalTensor& gate_up_bias,
            const OptionalTensor& down_bias, const OptionalTensor& residual, const OptionalTensor& expert_map,
            int64_t shared_experts, const OptionalTensor& shared_weights, const std::string& activations,
            double alpha, double limit, int64_t flags, int64_t max_sms) {
  const GemmOptions gemm_options = options_of(args, {}, flags);
  Moe problem{
      .x = (flags & kAsRows) != 0 ? Operand{args.input_rows(x.at(0), "x")} : args.input(x, x_layout, "x"),
      .gate_up = args.input(gate_up, gate_up_layout, "gate_up"),
      .down = args.input(down, down_layout, "down"),
      .out = args.output_rows(out, "out"),
      .options = {.activations = activations.empty() ? Format{} : Layout::parse(activations).format,
                  .gate_up_bias = args.input(gate_up_bias, "gate_up_bias"),
                  .down_bias = args.input(down_bias, "down_bias"),
                  .accumulate = gemm_options.accumulate,
                  .fast_accum = gemm_options.fast_accum,
                  .math = gemm_options.math,
                  .act = {static_cast<Activation::Kind>(flags >> kActivationShift),
                          (flags & kInterleaved) != 0, static_cast<float>(limit), static_cast<float>(alpha)},
                  .residual = args.input_rows(residual, "residual"),
                  .expert_map = args.input(expert_map, "expert_map"),
                  .shared_experts = saturated(shared_experts),
                  .shared_weights = args.input(shared_weights, "shared_weights")}};
  if (rule.empty()) {
    problem.topk_ids = args.input_rows(router, "topk_ids");
    problem.topk_weights = args.input_rows(router_values, "topk_weights");
  } else {
    problem.logits = args.input_rows(router, "logits");
    problem.routing = routing_of(args, router_values, rule, scale);
  }
  Call call(problem.x.data.device, "x", max_sms);
  call.run<const Moe&>(problem, moe_plan, moe_plans, moe);
}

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

STABLE_TORCH_LIBRARY(lowmm, library) {
  library.def(
      "quantize(Tensor source, Tensor(a!)[] out, str layout, Tensor? scale_ub, Tensor? scale, "
      "Tensor? global_scale, int rounding, int int4_rule) -> ()");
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
  library.def(
      "quantize_transposed(Tensor source, Tensor(a!)[] out, str layout, Tensor(b!)[] transposed, "
      "str transposed_layout, Tensor? group_sizes) -> ()");
  library.def("dequantize(Tensor[] source, str layout, Tensor(a!) out) -> ()");
  library.def("dequantize_rows(Tensor[] source, str layout, Tensor rows, Tensor(a!) out) -> ()");
  library.def("pack(Tensor[] weights, str layout, str out_layout) -> Tensor");
  library.def("unpack(Tensor[] packed, str layout, Tensor(a!)[] out, str out_layout) -> ()");
  library.def(
      "gemm(Tensor[] a, str a_layout, Tensor[] w, str w_layout, Tensor(a!) out, Tensor? bias, int flags, "
      "int max_sms) -> ()");
  library.def(
      "grouped_gemm(Tensor[] a, str a_layout, Tensor[] w, str w_layout, Tensor(a!) out, Tensor? bias, Tensor "
      "groups, Tensor? scatter, int kind, bool along_k, int expected_size, int flags, int max_sms) -> ()");
  library.def(
      "gemm_list(Tensor[] parts, int[] counts, str layouts, Tensor(a!)[] out, Tensor[] bias, int flags, int "
      "max_sms) -> ()");
  library.def(
      "route(Tensor logits, Tensor? bias, int[] rule, float scale, Tensor(a!) ids, Tensor(b!) weights) -> "
      "()");
  library.def(
      "moe(Tensor[] x, str x_layout, Tensor router, Tensor? router_values, int[] rule, float scale, "
      "Tensor[] gate_up, str gate_up_layout, Tensor[] down, str down_layout, Tensor(a!) out, "
      "Tensor? gate_up_bias, Tensor? down_bias, Tensor? residual, Tensor? expert_map, int shared_experts, "
      "Tensor? shared_weights, str activations, float alpha, float limit, int flags, int max_sms) -> ()");
  library.def(
      "conv3d(Tensor[] x, str x_layout, Tensor[] filter, str filter_layout, Tensor(a!) out, Tensor? bias, "
      "int[] window, Tensor? act_amax, int fp4_block_size, int flags, int max_sms, Tensor? residual) -> ()");
  library.def(
      "conv3d_prepare(Tensor x, Tensor(a!)[] out, str layout, int norm, Tensor? weight, Tensor? bias, "
      "float eps, int groups, int flags, int[] padding, Tensor? input_scale) -> ()");
  library.def("conv3d_phase_filter(Tensor[] filter, str layout, Tensor(a!) out, int[] factors) -> ()");
  library.def("conv3d_interleave(Tensor phases, Tensor(a!) out, Tensor? shortcut, int[] factors) -> ()");
}

// One kernel serves every device, so that a device which this build lacks gets our message.
STABLE_TORCH_LIBRARY_IMPL(lowmm, CompositeExplicitAutograd, library) {
  library.impl("quantize", boxed<quantize_op>);
  library.impl("quantize_transposed", boxed<quantize_transposed_op>);
  library.impl("dequantize", boxed<dequantize_op>);
  library.impl("dequantize_rows", boxed<dequantize_rows_op>);
  library.impl("pack", boxed<pack_op>);
  library.impl("unpack", boxed<unpack_op>);
  library.impl("gemm", boxed<gemm_op>);
  library.impl("linear", boxed<linear_op>);
  library.impl("linear_out", boxed<linear_out_op>);
  library.impl("linear_general", boxed<linear_general_op>);
  library.impl("rms_norm", boxed<rms_norm_op>);
  library.impl("grouped_gemm", boxed<grouped_gemm_op>);
  library.impl("gemm_list", boxed<gemm_list_op>);
  library.impl("route", boxed<route_op>);
  library.impl("moe", boxed<moe_op>);
  library.impl("conv3d", boxed<conv3d_op>);
  library.impl("conv3d_prepare", boxed<conv3d_prepare_op>);
  library.impl("conv3d_phase_filter", boxed<conv3d_phase_filter_op>);
  library.impl("conv3d_interleave", boxed<conv3d_interleave_op>);
}

}  // namespace lowmm::bindings
