#pragma once

#include <cstdint>

namespace lowmm::cuda::ptx {

// Loads 16 bytes that will not be read again, so that the caches drop them first. A miss fetches the
// whole line. It is an ordinary load and not a read-only one, which could move above a grid's wait.
__device__ __forceinline__ uint4 load_last_use(const uint4* address) {
  uint4 value;
  asm volatile("ld.global.cs.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(address));
  return value;
}

// Leaves `value` as it is unless `wanted`. The condition is a predicate, which keeps a run of these free of
// branches.
__device__ __forceinline__ void load(uint2& value, const void* from, bool wanted) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.b32 {%0, %1}, [%2]; }"
               : "+r"(value.x), "+r"(value.y)
               : "l"(from), "r"(static_cast<int>(wanted)));
}
__device__ __forceinline__ void load(uint32_t& value, const void* from, bool wanted) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.b32 %0, [%1]; }"
               : "+r"(value)
               : "l"(from), "r"(static_cast<int>(wanted)));
}

// Prefetches into L2. The condition is a predicate too.
__device__ __forceinline__ void prefetch_word(const void* from, bool wanted) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p prefetch.global.L2 [%0]; }" ::"l"(from),
               "r"(static_cast<int>(wanted)));
}

}  // namespace lowmm::cuda::ptx
