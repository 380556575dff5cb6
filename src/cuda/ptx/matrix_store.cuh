// stmatrix: a warp stores 8x8 matrices of 16-bit values from MMA fragments. Lane l gives the
// address of row l % 8 of matrix l / 8.
#pragma once

#include <cstdint>

namespace lowmm::cuda::ptx {

// One such matrix in registers.
__device__ __forceinline__ uint32_t transposed(uint32_t fragment) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(fragment));
  return fragment;
}

template <bool kTranspose>
__device__ __forceinline__ void store_matrices(uint32_t address, uint2 first, uint2 second) {
  if constexpr (kTranspose) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "r"(first.x), "r"(first.y), "r"(second.x), "r"(second.y)
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "r"(first.x), "r"(first.y), "r"(second.x), "r"(second.y)
                 : "memory");
  }
}

}  // namespace lowmm::cuda::ptx
