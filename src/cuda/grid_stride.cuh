// The loop of the kernels that give each thread one item at a time.
#pragma once

#include <cstdint>

#include "core/portability.hpp"
#include "cuda/extent.hpp"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda {

inline constexpr int kStrideThreads = 256;

inline LaunchShape stride_over(const Extent& extent, const planning::DeviceModel& device, bool dependent) {
  return {.grid = striding_grid(ceil_div(extent.count(), kStrideThreads), device),
          .block = dim3(kStrideThreads),
          .dependent = dependent};
}

// Neighbouring threads take neighbouring columns.
template <class Visit>
__device__ __forceinline__ void for_each_position(const Extent& extent, const Visit& visit) {
  const int64_t step = int64_t{gridDim.x} * kStrideThreads;
  for (int64_t item = int64_t{blockIdx.x} * kStrideThreads + threadIdx.x; item < extent.count();
       item += step) {
    visit(extent.position(item));
  }
}

}  // namespace lowmm::cuda
