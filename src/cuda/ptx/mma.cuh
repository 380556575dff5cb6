// mma.sync on a 16 x 8 tile of FP32 accumulators. With g = lane / 4 and t = lane % 4, a lane gives its share
// of K for rows g (`upper`) and g + 8 (`lower`) and for column g, and holds elements (g, 2t), (g, 2t + 1), (g
// + 8, 2t) and (g + 8, 2t + 1).
#pragma once

#include <array>
#include <cstdint>

#include "lowmm/view.hpp"

namespace lowmm::cuda::ptx {

using MmaAcc = std::array<float, 4>;

#define LOWMM_DEFINE_MMA(name, shape, type)                                                               \
  __device__ __forceinline__ void name(MmaAcc& acc, uint2 upper, uint2 lower, uint2 column) {             \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type                                  \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                   \
                 : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])                                 \
                 : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(column.x), "r"(column.y)); \
  }

LOWMM_DEFINE_MMA(mma_f16, "m16n8k16", "f16")
LOWMM_DEFINE_MMA(mma_bf16, "m16n8k16", "bf16")
LOWMM_DEFINE_MMA(mma_tf32, "m16n8k8", "tf32")

#undef LOWMM_DEFINE_MMA

template <DType kType>  // BF16 or FP16
__device__ __forceinline__ void mma_16bit(MmaAcc& acc, uint2 upper, uint2 lower, uint2 column) {
  kType == DType::f16 ? mma_f16(acc, upper, lower, column) : mma_bf16(acc, upper, lower, column);
}

using IntegerAcc = std::array<int, 4>;

__device__ __forceinline__ void mma_s8(IntegerAcc& acc, uint2 upper, uint2 lower, uint2 column) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+r"(acc[0]), "+r"(acc[1]), "+r"(acc[2]), "+r"(acc[3])
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(column.x), "r"(column.y));
}

// Rounds to nearest; the tensor cores themselves would truncate.
__device__ __forceinline__ uint32_t round_to_tf32(float value) {
  uint32_t bits = 0;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

// Four 8 x 8 matrices of 16-bit elements. Lane 8i + r names row r of matrix i, and lane 4g + t gets elements
// 2t and 2t + 1 of each one's row g.
__device__ __forceinline__ uint4 load_matrices(const void* shared_row) {
  uint4 pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(shared_row)))
               : "memory");
  return pairs;
}

}  // namespace lowmm::cuda::ptx
