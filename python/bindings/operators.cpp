// torch.ops.lowmm. All but pack and linear write into tensors that Python has allocated, so the rules for
// shapes are written once and those operators share one fake kernel.
#include <utility>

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

void dequantize_op(Arguments& args, const Parts& source, const std::string& layout, const Tensor& out) {
  const Operand from = args.input(source, layout, "source");
  dequantize(from, args.output(out, "out"), Call(from.data.device, "source").context());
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

// The bits of `flags` are those of lowmm/_gemm.py.
constexpr int64_t kAsRows = 8;
constexpr int64_t kFp32Result = 16;
constexpr int64_t kAsBf16 = 32;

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

// Allocates all parts of `source` in that format as one tensor, which `storage` owns.
MutableOperand allocate_quantized(const View& source, const Format& format, OptionalTensor& storage) {
  constexpr size_t kAlignment = 256;
  const auto part = [&](bool present, DType type, const Dims& shape) {
    return present ? MutableView{nullptr, type, shape, {}, source.device} : MutableView{};
  };
  const auto size = [](const MutableView* view) {
    return view->type == DType::none ? 0
                                     : (dense_bytes(view->type, view->shape) / kAlignment + 1) * kAlignment;
  };
  const Dims blocks = format.scale_shape(source.shape);
  MutableOperand operand{.data = part(true, format.element, source.shape),
                         .format = format,
                         .scales = part(true, format.scale_type(source.type), blocks),
                         .offsets = part(format.offset, format.scale_type(source.type), blocks),
                         .global_scale = part(format.global, DType::f32, {1})};
  const std::array views{&operand.data, &operand.scales, &operand.offsets, &operand.global_scale};
  size_t bytes = 0;
  for (const MutableView* view : views) bytes += size(view);
  auto* next = static_cast<std::byte*>(storage.emplace(allocate(bytes, source.device, "input")).data_ptr());
  for (MutableView* view : views) {
    if (view->type != DType::none) view->data = std::exchange(next, next + size(view));
  }
  return operand;
}

// A linear layer in one operator, since host time bounds an eager model. The input is quantized to
// the format that the weights are packed for.
Tensor linear_op(Arguments& args, const Tensor& input, const Tensor& packed, const std::string& layout,
                 const OptionalTensor& bias, const OptionalTensor& input_scale, int64_t flags) {
  const View rows = args.input_rows(input, "input");
  Gemm problem{{rows}, args.input(Parts{packed}, layout, "weight"), {}, options_of(args, bias, flags)};
  if (problem.w.data.device != rows.device)
    throw Error(Error::device, "input", "is not on the layer's device");
  Call call(rows.device, "input");

  std::vector<int64_t> shape = input.sizes().vec();
  shape.back() = problem.w.data.shape[0];
  int32_t dtype = aoti_torch_dtype_float32();
  if ((flags & kFp32Result) == 0) TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(input.get(), &dtype));
  const OptionalTensor out = try_allocate(shape, dtype, rows.device);
  if (!out)
    out_of_memory(rows.shape[0] * shape.back() * aoti_torch_dtype_element_size(dtype), rows.device, "out");
  problem.out = args.output_rows(*out, "out");

  OptionalTensor storage;
  if (const Format& format = Layout::parse(layout).activations; format.scaled) {
    const MutableOperand quantized = allocate_quantized(rows, format, storage);
    QuantizeOptions options;
    (format.global ? options.global_scale : options.scale) = args.input(input_scale, "input_scale");
    quantize(rows, quantized, call.context(quantize_workspace_bytes(rows, format)), options);
    problem.a = quantized;
  }
  call.run<const Gemm&>(problem, plan, plans, gemm);
  return *out;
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

void moe_op(Arguments& args, const Parts& x, const std::string& x_layout, const Tensor& topk_ids,
            const Tensor& topk_weights, const Parts& gate_up, const std::string& gate_up_layout,
            const Parts& down, const std::string& down_layout, const Tensor& out,
            const OptionalTensor& gate_up_bias, const OptionalTensor& down_bias,
            const std::string& activations, bool clamped, bool interleaved, double alpha, double limit,
            int64_t flags, int64_t max_sms) {
  const GemmOptions gemm_options = options_of(args, {}, flags);
  const Moe problem{args.input(x, x_layout, "x"),
                    args.input(topk_ids, "topk_ids"),
                    args.input(topk_weights, "topk_weights"),
                    args.input(gate_up, gate_up_layout, "gate_up"),
                    args.input(down, down_layout, "down"),
                    args.output(out, "out"),
                    {.activations = activations.empty() ? Format{} : Layout::parse(activations).format,
                     .swiglu = clamped ? Swiglu::clamped : Swiglu::plain,
                     .interleaved = interleaved,
                     .alpha = static_cast<float>(alpha),
                     .limit = static_cast<float>(limit),
                     .gate_up_bias = args.input(gate_up_bias, "gate_up_bias"),
                     .down_bias = args.input(down_bias, "down_bias"),
                     .accumulate = gemm_options.accumulate,
                     .fast_accum = gemm_options.fast_accum,
                     .math = gemm_options.math}};
  Call call(problem.x.data.device, "x", max_sms);
  call.run<const Moe&>(problem, moe_plan, moe_plans, moe);
}

// `window` is the stride, the dilation, and the padding before and after, each along D, H and W.
void conv3d_op(Arguments& args, const Parts& x, const std::string& x_layout, const Parts& filter,
               const std::string& filter_layout, const Tensor& out, const OptionalTensor& bias,
               const std::vector<int64_t>& window, const OptionalTensor& act_amax, int64_t fp4_block_size,
               int64_t flags, int64_t max_sms) {
  const auto three = [&window](size_t at) {
    return std::array{saturated(window.at(at)), saturated(window.at(at + 1)), saturated(window.at(at + 2))};
  };
  const GemmOptions gemm_options = options_of(args, bias, flags);
  const Conv3d problem{args.input(x, x_layout, "x"),
                       args.input(filter, filter_layout, "filter"),
                       args.output(out, "out"),
                       three(0),
                       three(3),
                       three(6),
                       three(9),
                       {gemm_options.bias, gemm_options.accumulate, gemm_options.fast_accum,
                        saturated(fp4_block_size), args.input(act_amax, "act_amax"), (flags & kAsBf16) != 0}};
  Call call(problem.x.data.device, "x", max_sms);
  call.run<const Conv3d&>(problem, conv3d_plan, conv3d_plans, conv3d);
}

}  // namespace

STABLE_TORCH_LIBRARY(lowmm, library) {
  library.def(
      "quantize(Tensor source, Tensor(a!)[] out, str layout, Tensor? scale_ub, Tensor? scale, "
      "Tensor? global_scale, int rounding, int int4_rule) -> ()");
  library.def(
      "linear(Tensor input, Tensor packed, str layout, Tensor? bias, Tensor? input_scale, int flags) -> "
      "Tensor");
  library.def("dequantize(Tensor[] source, str layout, Tensor(a!) out) -> ()");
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
      "moe(Tensor[] x, str x_layout, Tensor topk_ids, Tensor topk_weights, Tensor[] gate_up, str "
      "gate_up_layout, Tensor[] down, str down_layout, Tensor(a!) out, Tensor? gate_up_bias, Tensor? "
      "down_bias, str activations, bool clamped, bool interleaved, float alpha, float limit, int flags, int "
      "max_sms) -> ()");
  library.def(
      "conv3d(Tensor[] x, str x_layout, Tensor[] filter, str filter_layout, Tensor(a!) out, Tensor? bias, "
      "int[] window, Tensor? act_amax, int fp4_block_size, int flags, int max_sms) -> ()");
}

// One kernel serves every device, so that a device which this build lacks gets our message.
STABLE_TORCH_LIBRARY_IMPL(lowmm, CompositeExplicitAutograd, library) {
  library.impl("quantize", boxed<quantize_op>);
  library.impl("dequantize", boxed<dequantize_op>);
  library.impl("pack", boxed<pack_op>);
  library.impl("unpack", boxed<unpack_op>);
  library.impl("gemm", boxed<gemm_op>);
  library.impl("linear", boxed<linear_op>);
  library.impl("grouped_gemm", boxed<grouped_gemm_op>);
  library.impl("gemm_list", boxed<gemm_list_op>);
  library.impl("moe", boxed<moe_op>);
  library.impl("conv3d", boxed<conv3d_op>);
}

}  // namespace lowmm::bindings
