// mma.sync on a 16 x 8 tile of FP32 sums. With g = lane / 4 and t = lane % 4, a lane gives its share of K
// for rows g (`upper`) and g + 8 (`lower`) and for column g, and holds the sums
// (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1).
#pragma once

#include <array>

namespace lowmm::cuda::ptx {

using MmaSums = std::array<float, 4>;

#define LOWMM_DEFINE_MMA(name, shape, type)                                                               \
  __device__ __forceinline__ void name(MmaSums& sums, uint2 upper, uint2 lower, uint2 column) {           \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type                                  \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                   \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                             \
                 : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(column.x), "r"(column.y)); \
  }

LOWMM_DEFINE_MMA(mma_f16, "m16n8k16", "f16")
LOWMM_DEFINE_MMA(mma_bf16, "m16n8k16", "bf16")
LOWMM_DEFINE_MMA(mma_tf32, "m16n8k8", "tf32")

#undef LOWMM_DEFINE_MMA

}  // namespace lowmm::cuda::ptx
