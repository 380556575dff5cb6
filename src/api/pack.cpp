#include "lowmm/pack.hpp"

#include "api/call.hpp"
#include "api/operand_check.hpp"
#include "core/sizes.hpp"
#include "cpu/cpu.hpp"
#include "cuda/cuda.hpp"

namespace lowmm {
namespace {

using api::CheckedOperand;

// The elements, then the scales. The CPU's kernels read dense rows as fast as any other order.
struct Layout {
  Packing packing;
  int64_t scales_offset;
  int64_t bytes;
};

Layout layout_for(const CheckedOperand& weights, const Dims& shape, const Format& activations) {
  api::require_known(activations, {"activations"});
  const core::Matrix& matrix = weights.matrix;
  const bool slabs = weights.elements.device.kind == Device::cuda;
  const int64_t element_bytes =
      slabs ? api::slab_bytes(matrix.format.element, weights.batch, matrix.rows, matrix.k)
            : static_cast<int64_t>(dense_bytes(matrix.format.element, shape));
  const int64_t offset = round_up(element_bytes, api::kPackedAlignment);
  const size_t scale_bytes =
      matrix.format.scaled ? dense_bytes(DType::f32, matrix.format.scale_shape(shape)) : 0;
  // A whole number of alignments, so that packed operands can lie end to end.
  const int64_t bytes =
      round_up(core::capped_sum(offset, static_cast<int64_t>(scale_bytes)), api::kPackedAlignment);
  if (bytes == core::kTooLarge) {
    api::fail(Error::value, {"weights"}, "has the shape {}, whose packed byte count overflows",
              core::text(shape));
  }
  return {slabs ? core::kSlabPacking : Packing::plain, offset, bytes};
}

void reorder(const CheckedOperand& from, const CheckedOperand& to, const Context& context) {
  const planning::DeviceModel device = api::device_model(from.elements, context);
  if (from.elements.bytes == 0) return;
  const core::ReorderProblem problem{from.batch, from.matrix, to.mutable_matrix(), from.elements.device};
  if (device.kind == Device::cpu) {
    cpu::reorder(problem, device.processors);
  } else {
    cuda::reorder(problem, context);
  }
}

}  // namespace

size_t packed_bytes(const Operand& weights, const Format& activations) {
  return layout_for(api::check_operand(weights, "weights"), weights.data.shape, activations).bytes;
}

Operand pack(const Operand& weights, const Format& activations, std::span<std::byte> into,
             const Context& context) {
  const CheckedOperand from = api::check_operand(weights, "weights");
  const Dims& shape = weights.data.shape;
  const Device device = weights.data.device;
  const Layout layout = layout_for(from, shape, activations);
  if (into.size() < static_cast<size_t>(layout.bytes)) {
    api::fail(Error::value, {"into"}, "has {} bytes, but packed_bytes() is {}", into.size(), layout.bytes);
  }
  const api::Argument target = api::raw_bytes(into.data(), layout.bytes, device, {"into"});
  api::require_packed_alignment(target);
  api::require_one_device({&from.elements, &from.scales});
  api::check_memory({&from.elements, &from.scales}, {&target}, context);

  const Format& format = from.matrix.format;
  Operand packed{{into.data(), format.element, shape, {}, device}, format, {}, layout.packing, true};
  if (layout.packing != Packing::plain) packed.data.strides = api::packed_seal(format.element, shape);
  if (format.scaled) {
    packed.scales = {into.data() + layout.scales_offset, DType::f32, format.scale_shape(shape), {}, device};
  }
  reorder(from, api::check_operand(packed, "into"), context);
  return packed;
}

void unpack(const Operand& packed, const MutableOperand& plain, const Context& context) {
  const CheckedOperand from = api::check_operand(packed, "packed");
  const CheckedOperand to = api::check_output_operand(plain, "plain");
  if (to.matrix.format != from.matrix.format) {
    api::fail(Error::type, {"plain", ".format"}, "is {}, but must be that of packed, {}",
              to.matrix.format.name(), from.matrix.format.name());
  }
  api::require_same_shape(plain.data, {"plain"}, packed.data, {"packed"});
  api::require_one_device({&from.elements, &from.scales, &to.elements, &to.scales});
  api::check_memory({&from.elements, &from.scales}, {&to.elements, &to.scales}, context);
  reorder(from, to, context);
}

}  // namespace lowmm
