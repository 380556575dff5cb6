// A pass over a volume in which a team of up to 32 lanes takes each pixel. A lane holds up to kHeld vectors
// of eight channels at a time, so that enough loads are in flight.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/conv_fusion_problem.hpp"
#include "cuda/epilogue.cuh"
#include "cuda/grid_stride.cuh"
#include "cuda/quantize/vectors.cuh"

namespace lowmm::cuda::conv {

inline constexpr int kHeld = 4;

__device__ __forceinline__ core::Dims3 dims_of(const Position& at) {
  return {static_cast<int>(at.batch), static_cast<int>(at.row), static_cast<int>(at.column)};
}

class PixelTeams {
 public:
  explicit PixelTeams(const core::MutableVolume& volume)
      : pixels_(volume.outer * core::product(volume.dims)),
        places_(core::product(volume.dims)),
        lines_(volume.dims[0], volume.dims[1], volume.dims[2]),
        channels_(static_cast<int>(volume.channels)),
        lane_bits_(std::bit_width(std::min(ceil_div(vectors(), kHeld), quantizer::kWarpThreads) - 1U)) {}

  LaunchShape launch_shape(const planning::DeviceModel& device) const {
    constexpr int64_t kCtasPerSm = 32;  // several waves, so that the last one is short
    const int64_t ctas = ceil_div(pixels_, kStrideThreads >> lane_bits_);
    return {.grid = striding_grid(std::min(ctas, kCtasPerSm * device.processors), device),
            .block = dim3(kStrideThreads),
            .dependent = true};
  }

  LOWMM_HD int vectors() const { return (channels_ + kVectorElements - 1) / kVectorElements; }
  __device__ __forceinline__ int lanes() const { return 1 << lane_bits_; }
  __device__ __forceinline__ int lane() const { return static_cast<int>(threadIdx.x) & (lanes() - 1); }
  __device__ __forceinline__ int turn() const {
    return kHeld << lane_bits_;
  }  // the vectors that a team holds

  // Calls visit(entry, place, live) in all the lanes of a warp. A team past the end gets the last pixel.
  template <class Visit>
  __device__ __forceinline__ void for_each_pixel(const Visit& visit) const {
    const int64_t teams = kStrideThreads >> lane_bits_;
    for (int64_t first = blockIdx.x * teams; first < pixels_; first += gridDim.x * teams) {
      const int64_t own = first + (threadIdx.x >> lane_bits_);
      const Divisor::Result pixel = places_.divide(own < pixels_ ? own : pixels_ - 1);
      visit(pixel.quotient, pixel.remainder, own < pixels_);
    }
  }

  __device__ __forceinline__ core::Dims3 at(int64_t place) const { return dims_of(lines_.position(place)); }

  // Calls visit(slot, vector, its channels) for this lane's vectors in the turn that starts at `first`.
  template <class Visit>
  __device__ __forceinline__ void for_each_held(int first, const Visit& visit) const {
#pragma unroll
    for (int slot = 0; slot < kHeld; ++slot) {
      const int vector = first + lane() + (slot << lane_bits_);
      const int left = channels_ - vector * kVectorElements;
      if (left > 0) visit(slot, vector, min(left, kVectorElements));
    }
  }

 private:
  int64_t pixels_;
  Divisor places_;  // of a batch entry
  Extent lines_;
  int channels_;
  int lane_bits_;
};

// Whether every vector of channels is whole and contiguous, and aligned for one load or store.
template <class Void>
bool has_whole_vectors(const core::BasicVolume<Void>& volume) {
  const auto whole = [](int64_t count) { return count % kVectorElements == 0; };
  const int alignment = std::min(16, kVectorElements * core::element_bytes(volume.type));
  return volume.channel_stride == 1 && whole(volume.channels) && whole(volume.outer_stride) &&
         std::ranges::all_of(volume.strides, whole) &&
         reinterpret_cast<uintptr_t>(volume.data) % alignment == 0;
}

// Calls visit(a vector of the type that loads such elements).
template <class Visit>
void with_vector(bool whole, DType type, const Visit& visit) {
  if (!whole) return visit(quantizer::GatheredVector{});
  type == DType::f32 ? visit(quantizer::FloatVector{}) : visit(quantizer::HalfVector{});
}

// The element at which a vector of the pixel at the element `pixel` starts.
template <bool kWhole, class Void>
__device__ __forceinline__ int64_t vector_index(const core::BasicArray<Void>& channels, int64_t pixel,
                                                int vector) {
  return pixel + vector * kVectorElements * (kWhole ? 1 : channels.column_stride);
}

template <class Vector>
__device__ __forceinline__ Vector load_vector(const core::Array& channels, int64_t pixel, int vector,
                                              int count) {
  Vector loaded;
  loaded.template load<false>(channels, vector_index<Vector::kAligned>(channels, pixel, vector), count);
  return loaded;
}

// As FP32, BF16 or FP16.
template <bool kWhole>
__device__ __forceinline__ void store_vector(const core::MutableArray& channels, int64_t index, int count,
                                             const Values& values) {
  if constexpr (kWhole) {
    store_values(static_cast<std::byte*>(channels.data) + index * (channels.type == DType::f32 ? 4 : 2),
                 channels.type, values);
  } else {
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) {
      if (i < count) store_float(channels.data, channels.type, index + i * channels.column_stride, values[i]);
    }
  }
}

}  // namespace lowmm::cuda::conv
