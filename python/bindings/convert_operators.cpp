// The operators for quantization and packing.
#include <lowmm/lookup.hpp>
#include <lowmm/quantize_transposed.hpp>

#include "operators.hpp"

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

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(lowmm, library) {
  library.def(
      "quantize(Tensor source, Tensor(a!)[] out, str layout, Tensor? scale_ub, Tensor? scale, "
      "Tensor? global_scale, int rounding, int int4_rule) -> ()");
  library.def(
      "quantize_transposed(Tensor source, Tensor(a!)[] out, str layout, Tensor(b!)[] transposed, "
      "str transposed_layout, Tensor? group_sizes) -> ()");
  library.def("dequantize(Tensor[] source, str layout, Tensor(a!) out) -> ()");
  library.def("dequantize_rows(Tensor[] source, str layout, Tensor rows, Tensor(a!) out) -> ()");
  library.def("pack(Tensor[] weights, str layout, str out_layout) -> Tensor");
  library.def("unpack(Tensor[] packed, str layout, Tensor(a!)[] out, str out_layout) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(lowmm, CompositeExplicitAutograd, library) {
  library.impl("quantize", boxed<quantize_op>);
  library.impl("quantize_transposed", boxed<quantize_transposed_op>);
  library.impl("dequantize", boxed<dequantize_op>);
  library.impl("dequantize_rows", boxed<dequantize_rows_op>);
  library.impl("pack", boxed<pack_op>);
  library.impl("unpack", boxed<unpack_op>);
}

}  // namespace lowmm::bindings
