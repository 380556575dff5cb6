// One warp turns sizes, ends or masks into spans, with no memory but the values.
#pragma once

#include <array>
#include <cstdint>

#include "core/groups.hpp"

namespace lowmm::cuda {

inline constexpr uint32_t kWholeWarp = 0xFFFFFFFFU;

// An inclusive scan over the warp's lanes, with `join` as its operator.
template <class T, class Join>
__device__ __forceinline__ T warp_scan(T value, int lane, const Join& join) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T earlier = __shfl_up_sync(kWholeWarp, value, distance);
    if (lane >= distance) value = join(earlier, value);
  }
  return value;
}

template <class T>
__device__ __forceinline__ T warp_sums(T value, int lane) {
  return warp_scan(value, lane, [](T x, T y) { return x + y; });
}

// Calls visit(group, span) for 32 groups at a time, in order and on all lanes together, so that `visit` can
// scan too. Groups past the last have empty spans. kAhead such steps share one trip to memory.
template <int kAhead = 8, class Visit>
__device__ __forceinline__ void for_each_span(const core::GroupRule& rule, int lane, const Visit& visit) {
  const auto join = [&](uint32_t before, uint32_t value) { return rule.join(before, value); };
  uint32_t carried = 0;
#pragma unroll 1
  for (int first = 0; first < rule.count; first += 32 * kAhead) {
    std::array<uint32_t, kAhead> values;
#pragma unroll
    for (int i = 0, group = first + lane; i < kAhead; ++i, group += 32)
      values[i] = group < rule.count ? rule.value(group) : 0;
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (first + 32 * i >= rule.count) break;
      const uint32_t through = join(carried, warp_scan(values[i], lane, join));
      const uint32_t before = __shfl_up_sync(kWholeWarp, through, 1);
      visit(first + 32 * i + lane, rule.span(lane == 0 ? carried : before, values[i]));
      carried = __shfl_sync(kWholeWarp, through, 31);
    }
  }
}

}  // namespace lowmm::cuda
