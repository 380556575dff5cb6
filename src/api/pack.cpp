#include "lowmm/pack.hpp"

#include "api/call.hpp"
#include "api/operand_check.hpp"
#include "api/stream_order.hpp"
#include "core/sizes.hpp"
#include "cpu/cpu.hpp"
#include "cuda/cuda.hpp"

namespace lowmm {
namespace {

using api::CheckedOperand;

// Packed order: elements, then the scales, the offsets and the global scales. The CPU's kernels read dense
// rows as fast as any other order.
struct Layout {
  Packing packing;
  int64_t scales_at;
  int64_t offsets_at;
  int64_t global_scale_at;
  int64_t bytes;
};

Layout layout_for(const CheckedOperand& weights, const Dims& shape, const Format& activations) {
  // An unscaled operand may leave its format out.
  if (activations != Format{}) api::require_known(activations, {"activations"});
  const core::Matrix& matrix = weights.matrix;
  const bool gpu = weights.elements.device.kind == Device::cuda;
  const Packing packing = gpu ? core::gpu_packing(matrix.format.element) : Packing::plain;
  const int64_t element_bytes = gpu ? api::gpu_packed_bytes(matrix.format, weights.batch, matrix.rows,
                                                            matrix.k, matrix.scales.type, matrix.offsets.type)
                                    : static_cast<int64_t>(dense_bytes(matrix.format.element, shape));
  // Each part takes a whole number of alignments, so that packed operands can lie end to end.
  int64_t bytes = 0;
  const auto append = [&bytes](size_t part_bytes) {
    bytes = round_up(core::capped_sum(bytes, static_cast<int64_t>(part_bytes)), api::kPackedAlignment);
    return bytes;
  };
  const Dims blocks =
      core::scales_in_atoms(packing, matrix.format) ? Dims{0} : matrix.format.scale_shape(shape);
  const int64_t scales_at = append(element_bytes);
  const int64_t offsets_at = append(dense_bytes(matrix.scales.type, blocks));
  const int64_t global_scale_at = append(dense_bytes(matrix.offsets.type, blocks));
  append(dense_bytes(matrix.global_scale.type, {weights.batch}));
  if (bytes == core::kTooLarge) {
    api::fail(Error::value, {"weights"}, "has the shape {}, whose packed byte count overflows",
              core::text(shape));
  }
  return {packing, scales_at, offsets_at, global_scale_at, bytes};
}

struct Packed {
  Operand operand;
  api::Argument bytes;
};

// The packed form of `weights`, as it lies in `bytes`. No data is touched.
Packed lay_over(const CheckedOperand& from, const Operand& weights, const Format& activations,
                std::span<const std::byte> bytes, const api::Name& name) {
  const Dims& shape = weights.data.shape;
  const Device device = weights.data.device;
  const Layout layout = layout_for(from, shape, activations);
  if (bytes.size() < static_cast<size_t>(layout.bytes)) {
    api::fail(Error::value, name, "has {} bytes, but packed_bytes() is {}", bytes.size(), layout.bytes);
  }
  const api::Argument target = api::raw_bytes(bytes.data(), layout.bytes, device, name);
  api::require_packed_alignment(target);

  const Format& format = from.matrix.format;
  Operand packed{{bytes.data(), format.element, shape, {}, device}, format, {}, layout.packing, true};
  packed.activations = activations;
  if (layout.packing != Packing::plain) packed.data.strides = api::packed_seal(format.element, shape);
  const auto part = [&](const View& original, int64_t at, const Dims& dims) {
    return original.type == DType::none ? View{} : View{bytes.data() + at, original.type, dims, {}, device};
  };
  packed.scales = part(weights.scales, layout.scales_at, format.scale_shape(shape));
  packed.offsets = part(weights.offsets, layout.offsets_at, format.scale_shape(shape));
  packed.global_scale = part(weights.global_scale, layout.global_scale_at, {from.batch});
  if (core::scales_in_atoms(layout.packing, format)) {
    packed.scales = api::part_of_atoms(packed, packed.scales.type);
    if (format.offset) packed.offsets = api::part_of_atoms(packed, packed.offsets.type);
  }
  return {packed, target};
}

void require_same_type(const api::Argument& part, const api::Argument& original) {
  if (part.type == original.type) return;
  api::fail(Error::type, part.name, "has the type {}, but must have that of {}, {}", name(part.type),
            original.name.text(), name(original.type));
}

void reorder(const CheckedOperand& from, const CheckedOperand& to, const Context& context) {
  const planning::DeviceModel device = api::device_model(from.elements, context);
  if (from.elements.bytes == 0) return;
  const core::ReorderProblem problem{from.batch, from.matrix, to.mutable_matrix(), from.elements.device};
  if (device.kind == Device::cpu) return cpu::reorder(problem, device.processors);
  cuda::reorder(problem, context);
  const api::StreamOrder order(problem.device, context);
  to.matrix.packing == Packing::plain ? order.record(api::Arguments{&to}) : order.clear();
}

}  // namespace

size_t packed_bytes(const Operand& weights, const Format& activations) {
  return layout_for(api::check_operand(weights, "weights"), weights.data.shape, activations).bytes;
}

Operand as_packed(const Operand& weights, const Format& activations, std::span<const std::byte> bytes) {
  return lay_over(api::check_operand(weights, "weights"), weights, activations, bytes, {"bytes"}).operand;
}

Operand pack(const Operand& weights, const Format& activations, std::span<std::byte> into,
             const Context& context) {
  const CheckedOperand from = api::check_operand(weights, "weights");
  const auto [packed, target] = lay_over(from, weights, activations, into, {"into"});
  api::require_one_device({&from});
  api::check_memory({&from}, {&target}, context);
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
  require_same_type(to.scales, from.scales);
  require_same_type(to.offsets, from.offsets);
  api::require_same_shape(plain.data, {"plain"}, packed.data, {"packed"});
  api::require_one_device({&from, &to});
  api::check_memory({&from}, {&to}, context);
  reorder(from, to, context);
}

}  // namespace lowmm
