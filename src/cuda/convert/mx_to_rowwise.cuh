// MXFP4 and MXFP8 to FP8 with one scale for each row.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/convert/job.cuh"
#include "cuda/pair_math.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "plan/convert_launch.hpp"

namespace lowmm::cuda::conversion {

inline constexpr int kRowwiseThreads = 512;
inline constexpr int kRowwiseCtasPerSm = 2;

// The CTAs write all the flags between them.
__device__ __forceinline__ void write_flags(bool flagged, void* flags) {
  flagged = __syncthreads_or(static_cast<int>(flagged)) != 0;
  static_assert(planning::kRowwiseFlags == kRowwiseThreads);
  if (threadIdx.x % gridDim.x == blockIdx.x) static_cast<uint8_t*>(flags)[threadIdx.x] = flagged ? 1 : 0;
}

// Pairs from RowReader::decode(), times 2^exponent, as FP8.
template <DType kElement>
__device__ __forceinline__ uint2 shifted_to_fp8(Pairs pairs, int exponent) {
  using Math = PairMath<DType::f16>;
  if constexpr (kElement == DType::e2m1) {
    // E5M2 is the high byte of FP16. No one factor holds both the codes' 2^14 and the shift.
    const int first = (exponent + 14) >> 1;
#pragma unroll
    for (uint32_t& pair : pairs)
      pair = Math::mul(Math::mul(pair, Math::power_of_two(exponent + 14 - first)), Math::power_of_two(first));
    return {__byte_perm(pairs[0], pairs[1], 0x7531), __byte_perm(pairs[2], pairs[3], 0x7531)};
  } else {
    const auto fp8 = [&](int i) -> uint32_t {
      const auto shifted = core::bit_cast<__half2_raw>(Math::mul(pairs[i], Math::power_of_two(exponent)));
      return __nv_cvt_halfraw2_to_fp8x2(shifted, __NV_SATFINITE, __NV_E4M3);
    };
    return {fp8(0) | fp8(1) << 16, fp8(2) | fp8(3) << 16};
  }
}

// The row's largest scale is taken out, and the others shift their elements down. E2M1 starts at the top of
// E5M2 and stays exact. E4M3 stays E4M3, where the small elements of a low block become subnormal. Returns
// whether this lane met a block that is too low for that, or a scale too extreme for FP32 accumulation.
template <DType kElement, bool kPacked>
__device__ __forceinline__ bool rescale_row(const Job& job, const Piece& at) {
  constexpr bool kNibbles = kElement == DType::e2m1;
  constexpr int kLift = kNibbles ? 13 : 0;
  constexpr int kMostShift = kNibbles ? 28 : 10;
  constexpr int kMostExponent = 40;
  using Math = PairMath<DType::f16>;

  const RowReader<kElement, kPacked> reader(job.from, at.batch, at.row);
  const uint32_t k = reader.k();
  // The prefetch overlaps the load of a piece's codes with that of the row's scales.
  if (!kPacked && job.piece_columns < k) {
    static_assert(kManyVectors * kWarpColumns == 32 * 64);
    reader.prefetch(at.index * job.piece_columns + threadIdx.x % 32 * 64);
  }
  uint32_t top = 0;
#pragma unroll 8
  for (uint32_t column = threadIdx.x % 32 * 32; column < k; column += 32 * 32)
    top = max(top, reader.scale(column));
  top = __reduce_max_sync(~0U, top);
  if (threadIdx.x % 32 == 0 && at.index == 0) job.scales[at.number] = core::decode_e8m0(top) / (1 << kLift);
  const bool extreme = abs(static_cast<int>(top) - 127) > kMostExponent;

  std::byte* row = job.to + at.number * job.row_bytes;
  uint32_t lost = 0;
#pragma unroll 1
  for (uint32_t first = at.index * job.piece_columns; first < min(k, (at.index + 1) * job.piece_columns);
       first += kManyVectors * kWarpColumns) {
    for_each_vector<kManyVectors>(reader, first, [&](uint32_t column, const auto& vector) {
      std::array halves{reader.decode(vector, 0), reader.decode(vector, 1)};
      const uint32_t code = vector.scale;
      const int shift = static_cast<int>(top - code);
      const auto any = [](const Pairs& pairs) { return pairs[0] | pairs[1] | pairs[2] | pairs[3]; };
      if (extreme || shift > kMostShift) lost |= any(halves[0]) | any(halves[1]);
      const int exponent = kLift - min(shift, kMostShift);
      const uint2 low = shifted_to_fp8<kElement>(halves[0], exponent);
      const uint2 high = shifted_to_fp8<kElement>(halves[1], exponent);
      *reinterpret_cast<uint4*>(row + column) = {low.x, low.y, high.x, high.y};
    });
  }
  // Zeros fit at any scale, and under a NaN scale the whole row is NaN anyway.
  return (lost & ~Math::kMinusZeros) != 0 && top != 255;
}

template <DType kElement>
__global__ void __launch_bounds__(kRowwiseThreads, kRowwiseCtasPerSm)
    mx_to_rowwise(const __grid_constant__ Jobs jobs, void* flags) {
  ptx::launch_dependents_and_wait();
  bool flagged = false;
  int piece = first_piece<kRowwiseThreads>();
  for_each_piece<kRowwiseThreads>(
      jobs.a, piece, [&](const Piece& at) { flagged |= rescale_row<kElement, false>(jobs.a, at); });
  for_each_piece<kRowwiseThreads>(jobs.w, piece, [&](const Piece& at) {
    flagged |= jobs.w.from.packed ? rescale_row<kElement, true>(jobs.w, at)
                                  : rescale_row<kElement, false>(jobs.w, at);
  });
  write_flags(flagged, flags);
}

}  // namespace lowmm::cuda::conversion
