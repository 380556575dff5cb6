#pragma once

#include <cstdint>

namespace lowmm::cuda::ptx {

// Keeps the compiler from working the pointer out again, from its first terms, for each use.
template <class T>
__device__ __forceinline__ T* opaque(T* pointer) {
  asm volatile("" : "+l"(pointer));
  return pointer;
}

// An unsigned element of up to 32 bits, or 0 unless `wanted`. Only the load is under that condition.
template <class Code>
__device__ __forceinline__ uint32_t load_or_zero(const Code* from, bool wanted) {
  uint32_t code = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.u%3 %0, [%1]; }"
               : "+r"(code)
               : "l"(from), "r"(static_cast<int>(wanted)), "n"(8 * sizeof(Code)));
  return code;
}

}  // namespace lowmm::cuda::ptx
