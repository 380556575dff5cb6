// From a panel to the tensor cores' registers. Of each plane of 32 elements, lane 4g + t takes elements 8t
// to 8t + 7 of row g. That is not the order of K that the MMA documents, but both operands share it, and so
// the same products are summed. It makes a fragment one load, whatever the elements' width.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/pair_codec.cuh"
#include "cuda/portable/side.hpp"
#include "cuda/ptx/mma.cuh"
#include "plan/portable_layout.hpp"

namespace lowmm::cuda::portable {

inline constexpr int kFragmentRows = 8;

// An arithmetic consumes a fragment in kSteps MMAs. FP8 is decoded to kDecoded.
template <DType kType>
struct HalfArithmetic {
  static constexpr int kSteps = 2;
  static constexpr DType kDecoded = kType;

  __device__ __forceinline__ static uint2 operand(const Pairs& fragment, int step, DType /*stored*/) {
    return {fragment[2 * step], fragment[2 * step + 1]};
  }

  __device__ __forceinline__ static void mma(ptx::MmaSums& sums, uint2 upper, uint2 lower, uint2 column) {
    if constexpr (kType == DType::f16) {
      ptx::mma_f16(sums, upper, lower, column);
    } else {
      ptx::mma_bf16(sums, upper, lower, column);
    }
  }
};

// For BF16 with FP16: TF32 has the range of the one and the precision of the other.
struct Tf32Arithmetic {
  static constexpr int kSteps = 4;
  static constexpr DType kDecoded = DType::none;

  __device__ __forceinline__ static uint2 operand(const Pairs& fragment, int step, DType stored) {
    return core::bit_cast<uint2>(widen_pair(fragment[step], stored));
  }

  __device__ __forceinline__ static void mma(ptx::MmaSums& sums, uint2 upper, uint2 lower, uint2 column) {
    ptx::mma_tf32(sums, upper, lower, column);
  }
};

template <DType kStored, DType kDecoded>
__device__ __forceinline__ Pairs decode_fp8(uint2 codes) {
  Pairs pairs = fp8_to_f16<kStored>(codes);
  if constexpr (kDecoded != DType::f16) {
#pragma unroll
    for (uint32_t& pair : pairs) pair = narrow_pair(widen_pair(pair, DType::f16), kDecoded);
  }
  return pairs;
}

// Consecutive fragments from `run` on, each lane's share of one being a `Stored`.
template <class Stored, size_t kCount, class Decode>
__device__ __forceinline__ void read_fragments(std::array<Pairs, kCount>& fragments, const std::byte* run,
                                               const Decode& decode) {
  const Stored* own = reinterpret_cast<const Stored*>(run) + threadIdx.x % 32;
#pragma unroll
  for (size_t i = 0; i < kCount; ++i) {
    const Stored stored = own[i * 32];
    fragments[i] = decode(stored);
  }
}

// The fragments of one plane for kCount x 8 rows from `row` on.
template <class Arithmetic, size_t kCount>
__device__ __forceinline__ std::array<Pairs, kCount> decode(const Side& side, const std::byte* stage,
                                                            int plane, int row) {
  constexpr DType kDecoded = Arithmetic::kDecoded;
  const std::byte* run = stage + side.panel.offset(row, 0) + plane * side.panel.plane_bytes;
  std::array<Pairs, kCount> fragments;
  if (kDecoded == DType::none || side.panel.element_shift == 1) {
    read_fragments<uint4>(fragments, run,
                          [](uint4 words) { return Pairs{words.x, words.y, words.z, words.w}; });
  } else if (side.type == DType::e4m3) {
    read_fragments<uint2>(fragments, run,
                          [](uint2 codes) { return decode_fp8<DType::e4m3, kDecoded>(codes); });
  } else {
    read_fragments<uint2>(fragments, run,
                          [](uint2 codes) { return decode_fp8<DType::e5m2, kDecoded>(codes); });
  }
  return fragments;
}

}  // namespace lowmm::cuda::portable
