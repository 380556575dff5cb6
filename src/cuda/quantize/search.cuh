// What the threads that share a block reduce over it. Everything is a maximum of integers, starting at 0.
#pragma once

#include <cstdint>

#include "core/scale_rule.hpp"
#include "cuda/quantize/tiling.hpp"

namespace lowmm::cuda::quantizer {

// `range` adds the least and the greatest value, where the format has offsets.
enum class Search : uint8_t { amax, finite_amax, range };

// The maximum over a team, the threads that share a block. Every thread of the CTA must call it.
__device__ __forceinline__ uint32_t team_max(uint32_t value, int team_threads) {
  constexpr uint32_t kAllLanes = 0xFFFFFFFFU;
  if (team_threads <= kWarpThreads) {
#pragma unroll 1
    for (int distance = team_threads / 2; distance > 0; distance /= 2) {
      value = max(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
  }
  __shared__ uint32_t of_warp[kWarpThreads];
  const int lane = static_cast<int>(threadIdx.x) % kWarpThreads;
  value = __reduce_max_sync(kAllLanes, value);
  if (lane == 0) of_warp[threadIdx.x / kWarpThreads] = value;
  __syncthreads();
  value = __reduce_max_sync(kAllLanes, lane * kWarpThreads < team_threads ? of_warp[lane] : 0);
  __syncthreads();  // before a later call writes there again
  return value;
}

struct Found {
  uint32_t amax_bits = 0;
  uint32_t greatest = 0;  // the value's rank()
  uint32_t least = 0;     // its complement

  __device__ __forceinline__ void extend_range(float value) {
    greatest = max(greatest, rank(value));
    least = max(least, ~rank(value));
  }

  __device__ __forceinline__ void share_in_team(int team_threads, bool with_range) {
    amax_bits = team_max(amax_bits, team_threads);
    if (!with_range) return;
    greatest = team_max(greatest, team_threads);
    least = team_max(least, team_threads);
  }

  __device__ __forceinline__ core::BlockRange range() const {
    return {amax_bits, value_of(~least), value_of(greatest)};
  }

 private:
  static constexpr uint32_t kSign = 0x80000000U;

  // Ranks order as the values do.
  __device__ __forceinline__ static uint32_t rank(float value) {
    const uint32_t bits = __float_as_uint(value);
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  }
  __device__ __forceinline__ static float value_of(uint32_t rank) {
    return __uint_as_float((rank & kSign) != 0 ? rank & ~kSign : ~rank);
  }
};

}  // namespace lowmm::cuda::quantizer
