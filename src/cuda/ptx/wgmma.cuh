// Warpgroup MMA: acc[64 x N] (+)= A[64 x 32 bytes] B[N x 32 bytes]^T. B is in shared memory, and A is there
// too or in registers. An accumulator of integers holds the bits of floats, unless the type is INT8.
#pragma once

#include <array>
#include <cstdint>

#include "cuda/ptx/wgmma_operands.cuh"
#include "cuda/ptx/wgmma_type.hpp"

namespace lowmm::cuda::ptx {

// The low word of the descriptor of a K-major tile with the 128-byte swizzle. It counts 16 bytes, so
// that offsets can be added to it.
__device__ __forceinline__ uint32_t tile_descriptor(uint32_t address) {
  return (address & 0x3FFFFU) >> 4 | 1U << 16;
}

struct Descriptor {
  uint32_t low;
  uint32_t high = 0x40000040;  // that swizzle, and 1024 bytes for 8 rows
};

// A lane's share of 64 rows by 32 bytes: row lane / 4 of its warp's 16, the row 8 below, and then both again
// 16 bytes further along K.
using Fragment = std::array<uint32_t, 4>;

// In kTransposed, which only 16-bit types take, bit 0 says that A is MN-major, and bit 1 that B is.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are pieces of an asm statement
// clang-format off
#define LOWMM_FLOAT_ACC(i) "+f"(acc[i])
#define LOWMM_WORD_ACC(i) "+r"(acc[i])

#define LOWMM_WGMMA(N, S, TYPES, OPTIONS, B, ADD, A, A_HIGH, B_HIGH)                                    \
  asm volatile("{ .reg .pred add; .reg .b64 a, b; setp.ne.b32 add, " ADD ", 0;\n"                       \
               "mov.b64 a, {" A ", " A_HIGH "}; mov.b64 b, {" B ", " B_HIGH "};\n"                      \
               "wgmma.mma_async.sync.aligned.m64n" #N TYPES " {" LOWMM_ACC_NAMES_##N "}, a, b, add"     \
               OPTIONS "; }"                                                                            \
               : LOWMM_ACC_##N(S)                                                                      \
               : "r"(b.low), "r"(static_cast<int>(add)), "r"(a.low), "r"(a.high), "r"(b.high), "n"(kTransposed))

#define LOWMM_FLOAT_WGMMA(N, S, T, ...)                                                                 \
  using enum MmaType;                                                                                   \
  if constexpr (kType == bf16) LOWMM_WGMMA(N, S, "k16.f32.bf16.bf16", ", 1, 1, " T " & 1, " T " >> 1", __VA_ARGS__); \
  if constexpr (kType == f16) LOWMM_WGMMA(N, S, "k16.f32.f16.f16", ", 1, 1, " T " & 1, " T " >> 1", __VA_ARGS__); \
  if constexpr (kType == e4m3_e4m3) LOWMM_WGMMA(N, S, "k32.f32.e4m3.e4m3", ", 1, 1", __VA_ARGS__);      \
  if constexpr (kType == e4m3_e5m2) LOWMM_WGMMA(N, S, "k32.f32.e4m3.e5m2", ", 1, 1", __VA_ARGS__);      \
  if constexpr (kType == e5m2_e4m3) LOWMM_WGMMA(N, S, "k32.f32.e5m2.e4m3", ", 1, 1", __VA_ARGS__);      \
  if constexpr (kType == e5m2_e5m2) LOWMM_WGMMA(N, S, "k32.f32.e5m2.e5m2", ", 1, 1", __VA_ARGS__);      \
  if constexpr (kType == tf32) LOWMM_WGMMA(N, S, "k8.f32.tf32.tf32", ", 1, 1", __VA_ARGS__)

#define LOWMM_FRAGMENT_WGMMA(N, TYPES, OPTIONS, B, ADD, A0, A1, A2, A3)                                 \
  asm volatile("{ .reg .pred add; .reg .b64 b; setp.ne.b32 add, " ADD ", 0;\n"                          \
               "mov.b64 b, {" B ", 0x40000040};\n"                                                      \
               "wgmma.mma_async.sync.aligned.m64n" #N TYPES " {" LOWMM_ACC_NAMES_##N "}, "              \
               "{" A0 ", " A1 ", " A2 ", " A3 "}, b, add, 1, 1" OPTIONS "; }"                           \
               : LOWMM_ACC_##N(LOWMM_FLOAT_ACC)                                                        \
               : "r"(b), "r"(static_cast<int>(add)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))

#define LOWMM_DEFINE_WGMMA(N, I0, I1, I2, I3, I4, I5)                                                   \
  template <MmaType kType, int kTransposed = 0>                                                         \
  __device__ __forceinline__ void wgmma(float (&acc)[(N) / 2], Descriptor a, Descriptor b, bool add) { \
    static_assert(kType != MmaType::i8);                                                                \
    LOWMM_FLOAT_WGMMA(N, LOWMM_FLOAT_ACC, I5, I0, I1, I2, I3, I4);                                      \
  }                                                                                                     \
  template <MmaType kType, int kTransposed = 0>                                                         \
  __device__ __forceinline__ void wgmma(int (&acc)[(N) / 2], Descriptor a, Descriptor b, bool add) {   \
    LOWMM_FLOAT_WGMMA(N, LOWMM_WORD_ACC, I5, I0, I1, I2, I3, I4);                                       \
    if constexpr (kType == i8) LOWMM_WGMMA(N, LOWMM_WORD_ACC, "k32.s32.s8.s8", "", I0, I1, I2, I3, I4); \
  }                                                                                                     \
  template <MmaType kType>                                                                              \
  __device__ __forceinline__ void wgmma(float (&acc)[(N) / 2], const Fragment& a, uint32_t b, bool add) { \
    using enum MmaType;                                                                                 \
    static_assert(kType == bf16 || kType == f16 || kType == e4m3_e4m3 || kType == e5m2_e4m3);           \
    if constexpr (kType == bf16) LOWMM_FRAGMENT_WGMMA(N, "k16.f32.bf16.bf16", ", 0", I0, I1, I2, I3, I4, I5); \
    if constexpr (kType == f16) LOWMM_FRAGMENT_WGMMA(N, "k16.f32.f16.f16", ", 0", I0, I1, I2, I3, I4, I5); \
    if constexpr (kType == e4m3_e4m3) LOWMM_FRAGMENT_WGMMA(N, "k32.f32.e4m3.e4m3", "", I0, I1, I2, I3, I4, I5); \
    if constexpr (kType == e5m2_e4m3) LOWMM_FRAGMENT_WGMMA(N, "k32.f32.e5m2.e4m3", "", I0, I1, I2, I3, I4, I5); \
  }
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)

LOWMM_FOR_EACH_WGMMA_WIDTH(LOWMM_DEFINE_WGMMA)

#undef LOWMM_DEFINE_WGMMA
#undef LOWMM_FRAGMENT_WGMMA
#undef LOWMM_FLOAT_WGMMA
#undef LOWMM_WGMMA
#undef LOWMM_WORD_ACC
#undef LOWMM_FLOAT_ACC

__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kStillInFlight>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillInFlight) : "memory");
}

// For accumulators that a loop's first wgmma overwrites. The ptxas of CUDA 12.8 serializes the loop unless
// they have some value before it.
template <class Acc, int kMmaTiles, int kCount>
__device__ __forceinline__ void prime([[maybe_unused]] Acc (&acc)[kMmaTiles][kCount]) {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 8
#pragma unroll
  for (int i = 0; i < kMmaTiles * kCount; ++i) acc[i / kCount][i % kCount] = 0;
#endif
}

// Keeps the compiler from moving uses of the accumulators across a fence or a wait.
template <int kCount>
__device__ __forceinline__ void pin(float (&acc)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(acc[i])::"memory");
}

template <int kCount>
__device__ __forceinline__ void pin(int (&acc)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(acc[i])::"memory");
}

// Finishes the dequantization ahead of the fence. Left to sink between the wgmmas, it would serialize them.
__device__ __forceinline__ void pin(Fragment& fragment) {
#pragma unroll
  for (uint32_t& word : fragment) asm volatile("" : "+r"(word)::"memory");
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
