// What the typed main loop needs beyond mma.cuh, whose layouts these share.
#pragma once

#include <cstdint>

#include "cuda/ptx/mma.cuh"

namespace lowmm::cuda::ptx {

// From sm_89 and PTX 8.4.
__device__ __forceinline__ void mma_e4m3(MmaAcc& acc, uint2 upper, uint2 lower, uint2 column) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(column.x), "r"(column.y));
}

// load_matrices() at a shared address.
__device__ __forceinline__ uint4 load_matrices_at(uint32_t address) {
  uint4 pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
               : "r"(address)
               : "memory");
  return pairs;
}

// Leaves shared memory as it is unless `wanted`. L2 fetches the whole line, which the next stage reads on.
__device__ __forceinline__ void copy_16_async_if(bool wanted, uint32_t shared, const void* global) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }" ::"r"(
          shared),
      "l"(global), "r"(static_cast<int>(wanted))
      : "memory");
}

}  // namespace lowmm::cuda::ptx
