// Stores whose condition is a predicate, which keeps a run of them free of branches.
#pragma once

namespace lowmm::cuda::ptx {

__device__ __forceinline__ void store(void* to, uint2 value, bool wanted) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p st.global.v2.b32 [%0], {%1, %2}; }" ::"l"(to),
               "r"(value.x), "r"(value.y), "r"(static_cast<int>(wanted)));
}

__device__ __forceinline__ void store(void* to, float4 value, bool wanted) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.f32 [%0], {%1, %2, %3, %4}; }" ::"l"(to),
      "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(static_cast<int>(wanted)));
}

}  // namespace lowmm::cuda::ptx
