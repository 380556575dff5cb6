// Warpgroup MMA: sums[64 x N] (+)= A[64 x 32 bytes] B[N x 32 bytes]^T, both from shared memory.
#pragma once

#include <cstdint>

#include "cuda/ptx/wgmma_operands.cuh"
#include "cuda/ptx/wgmma_type.hpp"

namespace lowmm::cuda::ptx {

// The low word of the descriptor of a K-major tile with the 128-byte swizzle. It counts 16 bytes, so
// that offsets can be added to it. The high word, below, gives that swizzle and 1024 bytes for 8 rows.
__device__ __forceinline__ uint32_t tile_descriptor(uint32_t address) {
  return (address & 0x3FFFFU) >> 4 | 1U << 16;
}

#define LOWMM_WGMMA(N, A, B, ADD, TYPES, LAYOUTS)                                    \
  asm volatile("{ .reg .pred add; .reg .b64 a, b; setp.ne.b32 add, " ADD             \
               ", 0;\n"                                                              \
               "mov.b64 a, {" A ", 0x40000040}; mov.b64 b, {" B                      \
               ", 0x40000040};\n"                                                    \
               "wgmma.mma_async.sync.aligned.m64n" #N TYPES " {" LOWMM_SUM_NAMES_##N \
               "}, a, b, add, 1, 1" LAYOUTS "; }"                                    \
               : LOWMM_SUMS_##N(sums)                                                \
               : "r"(a), "r"(b), "r"(static_cast<int>(add)))

#define LOWMM_DEFINE_WGMMA(N, A, B, ADD)                                                            \
  template <MmaType kType>                                                                          \
  __device__ __forceinline__ void wgmma(float (&sums)[(N) / 2], uint32_t a, uint32_t b, bool add) { \
    if constexpr (kType == MmaType::bf16) LOWMM_WGMMA(N, A, B, ADD, "k16.f32.bf16.bf16", ", 0, 0"); \
    if constexpr (kType == MmaType::f16) LOWMM_WGMMA(N, A, B, ADD, "k16.f32.f16.f16", ", 0, 0");    \
    if constexpr (kType == MmaType::e4m3_e4m3) LOWMM_WGMMA(N, A, B, ADD, "k32.f32.e4m3.e4m3", "");  \
    if constexpr (kType == MmaType::e4m3_e5m2) LOWMM_WGMMA(N, A, B, ADD, "k32.f32.e4m3.e5m2", "");  \
    if constexpr (kType == MmaType::e5m2_e4m3) LOWMM_WGMMA(N, A, B, ADD, "k32.f32.e5m2.e4m3", "");  \
    if constexpr (kType == MmaType::e5m2_e5m2) LOWMM_WGMMA(N, A, B, ADD, "k32.f32.e5m2.e5m2", "");  \
  }

LOWMM_FOR_EACH_WGMMA_WIDTH(LOWMM_DEFINE_WGMMA)

#undef LOWMM_DEFINE_WGMMA
#undef LOWMM_WGMMA

__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kStillInFlight>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillInFlight) : "memory");
}

// Keeps the compiler from moving uses of the sums across a fence or a wait.
template <int kCount>
__device__ __forceinline__ void pin(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// A whole warpgroup gives up registers, or takes those given up.
template <int kRegisters>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace lowmm::cuda::ptx
