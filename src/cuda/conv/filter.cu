// A filter from any layout to a packed one, and back.
#include <array>
#include <cstdint>

#include "cuda/conv/conv.hpp"
#include "cuda/conv/elements.hpp"
#include "cuda/conv/launches.hpp"
#include "cuda/cuda.hpp"
#include "cuda/epilogue.cuh"
#include "cuda/grid_stride.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/runtime/device.hpp"

namespace lowmm::cuda {
namespace conv {
namespace {

constexpr int kUnitBytes = sizeof(uint4);

// A thread writes one unit of 16 bytes. A row's units form groups: one for each tap, or one in all.
struct Packer {
  core::Filter from;
  core::FilterLayout layout;
  core::KBlockLayout k_blocks;
  std::byte* to;
  int group_units;
  bool groups_fastest;  // so that neighbouring threads read neighbouring taps
  Extent units;
  Extent taps;
  Divisor tap_count;

  // An element's code in the packed type, or 0 for padding.
  __device__ __forceinline__ uint32_t code(int64_t row, int64_t channel, int64_t tap) const {
    if (row >= layout.filters || channel >= layout.channels || tap >= layout.taps) return 0;
    const Position at = taps.position(tap);
    const int64_t index =
        from.index(row, static_cast<int>(channel), static_cast<int>(tap),
                   {static_cast<int>(at.batch), static_cast<int>(at.row), static_cast<int>(at.column)});
    const core::Volume& source = from.elements;
    if (layout.type == DType::f32) return __float_as_uint(load_float(source.data, source.type, index));
    if (source.type != layout.type) return core::encode_bf16(load_float(source.data, source.type, index));
    return source.type == DType::e4m3 ? static_cast<const uint8_t*>(source.data)[index]
                                      : static_cast<const uint16_t*>(source.data)[index];
  }
};

template <int kElementBytes>
__global__ void __launch_bounds__(kStrideThreads) pack_filter_kernel(const __grid_constant__ Packer packer) {
  constexpr int kElements = kUnitBytes / kElementBytes;
  ptx::launch_dependents_and_wait();
  for_each_position(packer.units, [&](const Position& at) {
    const int64_t group = packer.groups_fastest ? at.column : at.row;
    const int64_t unit = packer.groups_fastest ? at.row : at.column;
    const int64_t byte = (group * packer.group_units + unit) * kUnitBytes;
    if (byte >= packer.k_blocks.k_blocks * core::KBlockLayout::kKBlockBytes) return;
    std::array<uint32_t, 4> words{};
    const auto fill = [&](const auto& code_of) {
#pragma unroll
      for (int i = 0; i < kElements; ++i)
        words[i * kElementBytes / 4] |= code_of(unit * kElements + i) << i * kElementBytes % 4 * 8;
    };
    if (packer.layout.order == core::FilterOrder::taps) {
      fill([&](int64_t channel) { return packer.code(at.batch, channel, group); });
    } else {
      fill([&](int64_t column) {
        const auto [channel, tap] = packer.tap_count.divide(column);
        return packer.code(at.batch, channel, tap);
      });
    }
    *reinterpret_cast<uint4*>(packer.to + packer.k_blocks.offset(at.batch, byte)) =
        core::bit_cast<uint4>(words);
  });
}

__global__ void __launch_bounds__(kStrideThreads)
    unpack_filter_kernel(const __grid_constant__ core::Filter from,
                         const __grid_constant__ core::MutableVolume to,
                         const __grid_constant__ VolumeElements elements) {
  for_each_position(elements.extent(), [&](const Position& position) {
    const auto [row, channel, tap, at] = elements[position];
    const void* data = from.elements.data;
    const int64_t source = from.index(row, static_cast<int>(channel), static_cast<int>(tap), at);
    const int64_t target = to.index(row, channel, at);
    if (to.type == DType::f32) {
      static_cast<float*>(to.data)[target] = load_float(data, from.elements.type, source);
    } else if (to.type == DType::e4m3) {
      static_cast<uint8_t*>(to.data)[target] = static_cast<const uint8_t*>(data)[source];
    } else {
      static_cast<uint16_t*>(to.data)[target] = static_cast<const uint16_t*>(data)[source];
    }
  });
}

// Under PDL a kernel may start before the writes of the one ahead are visible, but not of two ahead.
__global__ void separate_filter() {}

}  // namespace

void pack_filter(const core::Filter& from, const core::Filter& to, const Queue& queue) {
  const core::FilterLayout layout = to.packed_layout();
  const core::KBlockLayout k_blocks = layout.k_blocks();
  const bool by_taps = layout.order == core::FilterOrder::taps;
  const int64_t row_units = k_blocks.k_blocks * core::KBlockLayout::kKBlockBytes / kUnitBytes;
  const int group_units = by_taps ? layout.tap_bytes() / kUnitBytes : static_cast<int>(row_units);
  const int64_t groups = ceil_div(row_units, group_units);
  const bool groups_fastest = by_taps && from.elements.channel_stride != 1;
  const core::Dims3& window = from.elements.dims;
  const Packer packer{.from = from,
                      .layout = layout,
                      .k_blocks = k_blocks,
                      .to = static_cast<std::byte*>(to.elements.writable().data),
                      .group_units = group_units,
                      .groups_fastest = groups_fastest,
                      .units = groups_fastest ? Extent(k_blocks.padded_rows, group_units, groups)
                                              : Extent(k_blocks.padded_rows, groups, group_units),
                      .taps = Extent(window[0], window[1], window[2]),
                      .tap_count = Divisor(layout.taps)};
  const std::array kernels{pack_filter_kernel<1>, pack_filter_kernel<2>, pack_filter_kernel<4>};
  launch_kernel(kernels.at(core::element_bytes(layout.type) / 2),
                stride_over(packer.units, queue.device, /*dependent=*/true), queue.stream, packer);
}

}  // namespace conv

void reorder_filter(const core::FilterReorderProblem& problem, const Context& context) {
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  if (problem.to.packing != Packing::plain) {
    conv::pack_filter(problem.from, problem.to, {device, context.stream});
    launch_kernel(conv::separate_filter, {.grid = dim3(1), .block = dim3(1)}, context.stream);
    return;
  }
  const conv::VolumeElements elements(problem.to.elements);
  launch_kernel(conv::unpack_filter_kernel, stride_over(elements.extent(), device, /*dependent=*/false),
                context.stream, problem.from, problem.written(), elements);
}

}  // namespace lowmm::cuda
