// Logic on three operands. Given two constants, the compiler would spend two instructions.
#pragma once

#include <cstdint>

#include "core/portability.hpp"

namespace lowmm::cuda::ptx {

LOWMM_HD uint32_t and_xor(uint32_t value, uint32_t mask, uint32_t flips) {
#ifdef __CUDA_ARCH__
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(value) : "r"(value), "r"(mask), "r"(flips));
  return value;
#else
  return (value & mask) ^ flips;
#endif
}

LOWMM_HD uint32_t xor_and(uint32_t value, uint32_t flips, uint32_t mask) {
#ifdef __CUDA_ARCH__
  asm("lop3.b32 %0, %1, %2, %3, 0x48;" : "=r"(value) : "r"(value), "r"(mask), "r"(flips));
  return value;
#else
  return (value ^ flips) & mask;
#endif
}

}  // namespace lowmm::cuda::ptx
