// A packed filter is its elements and then its scales, each a whole number of alignments long.
#include "api/call.hpp"
#include "api/stream_order.hpp"
#include "api/volume_check.hpp"
#include "cpu/conv.hpp"
#include "cpu/cpu.hpp"
#include "cuda/conv/conv.hpp"
#include "cuda/cuda.hpp"
#include "lowmm/conv.hpp"

namespace lowmm {
namespace {

using api::CheckedVolumeOperand;

struct Layout {
  core::FilterOrder order;
  DType type;
  int64_t scales;  // their count
  int64_t scales_at;
  int64_t bytes;
};

Layout layout_for(const CheckedVolumeOperand& filter, const FilterPackOptions& options) {
  const Format& format = filter.format;
  if (options.for_fp4 && format.scaled)
    api::fail(Error::type, {"filter"}, "is {}, but under FP4 must be fp32, bf16 or fp16", format.name());
  const auto order = options.for_fp4 ? core::FilterOrder::channels : core::FilterOrder::taps;
  const DType type =
      options.for_fp4 || (options.as_bf16 && format.element == DType::f32) ? DType::bf16 : format.element;
  const int64_t scales = format.scaled ? filter.scales.rows() : 0;
  const int64_t scales_at =
      round_up(filter.filter().reordered_bytes(order, type, filter.elements.memory.device.kind),
               api::kPackedAlignment);
  return {order, type, scales, scales_at, scales_at + round_up(4 * scales, api::kPackedAlignment)};
}

struct Packed {
  Operand operand;
  api::Argument bytes;
};

// The packed form of `filter`, as it lies in `bytes`. No data is touched.
Packed lay_over(const CheckedVolumeOperand& from, const Operand& filter, const FilterPackOptions& options,
                std::span<const std::byte> bytes, const api::Name& name) {
  const Layout layout = layout_for(from, options);
  if (bytes.size() < static_cast<size_t>(layout.bytes)) {
    api::fail(Error::value, name, "has {} bytes, but packed_filter_bytes() is {}", bytes.size(),
              layout.bytes);
  }
  const Dims& shape = filter.data.shape;
  const Device device = filter.data.device;
  const api::Argument target = api::raw_bytes(bytes.data(), layout.bytes, device, name);
  api::require_packed_alignment(target);

  Operand packed{{bytes.data(), layout.type, shape, {}, device}, from.format, {}, Packing::plain, true};
  packed.format.element = layout.type;
  if (device.kind == Device::cuda) {
    packed.packing = core::packing_of(layout.order);
    packed.data.strides = api::packed_seal(layout.type, shape);
  } else if (layout.order == core::FilterOrder::taps) {
    packed.data.strides = ndhwc_strides(shape);
  }
  if (from.format.scaled)
    packed.scales = {bytes.data() + layout.scales_at, DType::f32, {layout.scales}, {}, device};
  return {packed, target};
}

void reorder(const CheckedVolumeOperand& from, const CheckedVolumeOperand& to, const Context& context) {
  const planning::DeviceModel model = api::device_model(from.elements.memory, context);
  const Device device = from.elements.memory.device;
  if (from.scales.bytes > 0) {
    const Format fp32{DType::f32};
    const core::ReorderProblem scales{1,
                                      {from.scales.array_along_k(), {}, fp32, from.scales.rows(), 1},
                                      {to.scales.array_along_k<void>(), {}, fp32, from.scales.rows(), 1},
                                      device};
    device.kind == Device::cpu ? cpu::reorder(scales, 1) : cuda::reorder(scales, context);
  }
  if (from.elements.volume.count() == 0) return;
  const core::FilterReorderProblem problem{from.filter(), to.filter(), device};
  if (device.kind == Device::cpu) return cpu::reorder_filter(problem, model.processors);
  cuda::reorder_filter(problem, context);
  const api::StreamOrder order(device, context);
  to.packing == Packing::plain ? order.record(api::Arguments{&to.elements.memory, &to.scales})
                               : order.clear();
}

}  // namespace

size_t packed_filter_bytes(const Operand& filter, const FilterPackOptions& options) {
  return layout_for(api::check_filter(filter, "filter"), options).bytes;
}

Operand as_packed_filter(const Operand& filter, std::span<const std::byte> bytes,
                         const FilterPackOptions& options) {
  return lay_over(api::check_filter(filter, "filter"), filter, options, bytes, {"bytes"}).operand;
}

Operand pack_filter(const Operand& filter, std::span<std::byte> into, const Context& context,
                    const FilterPackOptions& options) {
  const CheckedVolumeOperand from = api::check_filter(filter, "filter");
  const auto [packed, target] = lay_over(from, filter, options, into, {"into"});
  api::require_one_device({&from.elements.memory, &from.scales});
  api::check_memory({&from.elements.memory, &from.scales}, {&target}, context);
  reorder(from, api::check_filter(packed, "into"), context);
  return packed;
}

void unpack_filter(const Operand& packed, const MutableOperand& plain, const Context& context) {
  const CheckedVolumeOperand from = api::check_filter(packed, "packed");
  const CheckedVolumeOperand to = api::check_written_operand(plain, "plain");
  if (to.format != from.format && (from.format.scaled || to.format != Format{DType::f32})) {
    api::fail(Error::type, {"plain", ".format"}, "is {}, but must be that of packed, {}{}", to.format.name(),
              from.format.name(), from.format.scaled ? "" : ", or fp32");
  }
  api::require_same_shape(plain.data, {"plain"}, packed.data, {"packed"});
  api::require_one_device({&from.elements.memory, &from.scales, &to.elements.memory, &to.scales});
  api::check_memory({&from.elements.memory, &from.scales}, {&to.elements.memory, &to.scales}, context);
  reorder(from, to, context);
}

}  // namespace lowmm
