#pragma once

#include <cstdint>

namespace lowmm::cuda::ptx {

// Counts the SM's cycles from its construction, up to 2^31.
class Stopwatch {
 public:
  // A longer nap leaves more issue slots to other warps, and may end later.
  __device__ __forceinline__ void sleep_until(int cycles, unsigned nap_ns = 32) const {
    while (static_cast<int>(now() - start_) < cycles) __nanosleep(nap_ns);
  }

 private:
  __device__ __forceinline__ static uint32_t now() { return static_cast<uint32_t>(clock()); }

  uint32_t start_ = now();
};

}  // namespace lowmm::cuda::ptx
