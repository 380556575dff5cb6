// Validated 5-D tensors: a convolution's input or its filter. Strides count elements. A dimension of size 1
// has a stride of 0, except that a single channel has a stride of 1.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "core/problem.hpp"

namespace lowmm::core {

// Along depth, height and width.
using Dims3 = std::array<int, 3>;

LOWMM_HD constexpr int64_t product(const Dims3& dims) { return int64_t{dims[0]} * dims[1] * dims[2]; }

// The coordinates of linear `index` in a box whose width runs fastest.
LOWMM_HD constexpr Dims3 place_in(const Dims3& box, int64_t index) {
  return {static_cast<int>(index / box[2] / box[1]), static_cast<int>(index / box[2] % box[1]),
          static_cast<int>(index % box[2])};
}

// [outer, channel, depth, height, width]. `outer` is an input's batch, or a filter's output channels.
template <class Void>
struct BasicVolume {
  Void* data = nullptr;
  DType type = DType::none;
  int64_t outer = 0;
  int64_t channels = 0;
  Dims3 dims{};
  int64_t outer_stride = 0;
  int64_t channel_stride = 0;
  std::array<int64_t, 3> strides{};

  LOWMM_HD int64_t count() const { return outer * channels * product(dims); }

  LOWMM_HD int64_t index(int64_t entry, int64_t channel, const Dims3& at) const {
    return entry * outer_stride + channel * channel_stride + at[0] * strides[0] + at[1] * strides[1] +
           at[2] * strides[2];
  }

  // The one stride that walks depth, height and width, if they are evenly spaced. 0 for a single pixel.
  std::optional<int64_t> place_stride() const {
    if (product(dims) == 0) return 0;
    std::optional<int64_t> step;
    int64_t places = 1;
    for (int axis = 2; axis >= 0; places *= dims[axis--]) {
      if (dims[axis] <= 1) continue;
      if (!step) step = strides[axis];
      if (strides[axis] % places != 0 || strides[axis] / places != *step) return std::nullopt;
    }
    return step.value_or(0);
  }

  // The one stride that walks an entry's pixels and channels, in either order.
  std::optional<int64_t> flat_stride(bool channels_fastest) const {
    const std::optional<int64_t> step = place_stride();
    if (!step) return std::nullopt;
    if (product(dims) <= 1) return channel_stride;
    if (channels <= 1) return step;
    if (channels_fastest)
      return *step == channel_stride * channels ? std::optional(channel_stride) : std::nullopt;
    return channel_stride == *step * product(dims) ? step : std::nullopt;
  }

  BasicVolume<const void> readable() const {
    return {data, type, outer, channels, dims, outer_stride, channel_stride, strides};
  }

  // The volume must come from a mutable view.
  BasicVolume<void> writable() const {
    return {const_cast<void*>(data), type, outer, channels, dims, outer_stride, channel_stride, strides};
  }
};
using Volume = BasicVolume<const void>;
using MutableVolume = BasicVolume<void>;

// Dense, with `channel_pitch` elements from one pixel to the next.
inline MutableVolume channels_last(void* data, DType type, int64_t outer, int64_t channels, const Dims3& dims,
                                   int64_t channel_pitch) {
  MutableVolume volume{data, type, outer, channels, dims, 0, 1, {}};
  int64_t step = channel_pitch;
  for (int axis = 2; axis >= 0; step *= dims[axis--]) volume.strides[axis] = dims[axis] > 1 ? step : 0;
  volume.outer_stride = outer > 1 ? step : 0;
  return volume;
}

inline MutableVolume channels_first(void* data, DType type, int64_t outer, int64_t channels,
                                    const Dims3& dims) {
  MutableVolume volume = channels_last(data, type, outer, channels, dims, 1);
  if (channels > 1) volume.channel_stride = product(dims);
  volume.outer_stride *= channels;
  return volume;
}

// To E4M3, under one scale or one for each outer entry. No size is 0.
struct VolumeQuantizeProblem {
  Volume source;
  MutableVolume out;
  bool scale_for_each = false;
  MutableArray scales;              // FP32 [1, outer or 1, 1]
  const float* amax_cap = nullptr;  // scale_ub
  Array given_scales;               // as `scales`
  Device device;
};

}  // namespace lowmm::core
