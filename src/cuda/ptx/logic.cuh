#pragma once

#include <cstdint>

namespace lowmm::cuda::ptx {

// (value & mask) ^ flips. Given two constants, the compiler would spend two instructions.
__device__ __forceinline__ uint32_t and_xor(uint32_t value, uint32_t mask, uint32_t flips) {
  uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(value), "r"(mask), "r"(flips));
  return result;
}

}  // namespace lowmm::cuda::ptx
