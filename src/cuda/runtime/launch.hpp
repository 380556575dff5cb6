// The one way to launch a kernel. It is legal during stream capture, even as a process's first call.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>

#include "plan/device_model.hpp"

namespace lowmm::cuda {

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;  // dynamic; anything up to the device's maximum
  dim3 cluster{1, 1, 1};
  // PDL: the kernel calls ptx::wait_for_previous_grid(), so it may start before the previous one has ended.
  bool dependent = false;
  bool max_shared_carveout = false;  // keeps the SM's carveout as the Hopper kernels want it
  std::span<const std::byte>
      evict_first{};  // L2 drops what the kernel reads of these bytes before other lines
};

// Runs on the current device.
void launch_kernel(const void* kernel, const LaunchShape& shape, void** arguments, CUstream_st* stream);

template <class... Parameters>
void launch_kernel(void (*kernel)(Parameters...), const LaunchShape& shape, CUstream_st* stream,
                   const std::type_identity_t<Parameters>&... arguments) {
  std::array<void*, sizeof...(Parameters)> pointers{
      static_cast<void*>(const_cast<Parameters*>(&arguments))...};
  launch_kernel(reinterpret_cast<const void*>(kernel), shape, pointers.data(), stream);
}

// The grid of a kernel whose CTAs stride over `items`: one CTA for each, unless the SMs are capped.
inline dim3 striding_grid(int64_t items, const planning::DeviceModel& device) {
  const int64_t limit = device.capped ? device.processors : std::numeric_limits<int>::max();
  return {static_cast<unsigned>(std::clamp<int64_t>(items, 1, limit))};
}

}  // namespace lowmm::cuda
