// Fused dequantize and dot product: W is dequantized in registers, with vectors along K.
#if defined(LOWMM_CPU_SIMD_DOT_INL) == defined(HWY_TARGET_TOGGLE)  // once for each instruction set
#ifdef LOWMM_CPU_SIMD_DOT_INL
#undef LOWMM_CPU_SIMD_DOT_INL
#else
#define LOWMM_CPU_SIMD_DOT_INL
#endif

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>

#include "core/problem.hpp"
#include "cpu/simd/decode-inl.hpp"
#include "cpu/simd/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace lowmm::cpu::simd::HWY_NAMESPACE {

// Integer weights make few distinct products, whose rounding errors add up instead of cancelling.
inline constexpr int64_t kMaxLaneTerms = 512;

// INT4 dequantizes faster out of order: a lane takes a whole word, and vector `code` of a group takes that
// code from each lane. interleave() puts A in the same order. The code stays at the top of the word, because
// a mask runs on more ports than a second shift.
inline constexpr float kInterleavedUnit = 0x1p-28F;

HWY_INLINE Floats interleaved_codes(const std::byte* group, int code) {
  const Ints words = hn::LoadU(kInts, reinterpret_cast<const int32_t*>(group));
  return hn::ConvertTo(kFloats, hn::And(hn::ShiftLeftSame(words, 28 - 4 * code), hn::Set(kInts, -(1 << 28))));
}

inline void interleave(float* values, int64_t count) {
  constexpr int kGroup = kInterleavedSteps * kStep;
  for (float* group = values; group < values + count; group += kGroup) {
    float old[kGroup];
    std::memcpy(old, group, sizeof(old));
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int code = 0; code < 8; ++code) group[code * kLanes + lane] = old[lane * 8 + code];
    }
  }
}

// Step `part` of the group that starts at `k`.
template <DType kType, int kSteps>
HWY_INLINE Pair load_weights(const DotColumn& column, int64_t k, int part) {
  const int64_t byte = core::is_4bit(kType) ? k >> 1 : core::bytes_of(kType, k);
  if (part == 0) hwy::Prefetch(column.next + byte);
  if constexpr (kSteps == 1) {
    return Decoder<kType>::load(column.data, k);
  } else {
    return {interleaved_codes(column.data + byte, 2 * part),
            interleaved_codes(column.data + byte, 2 * part + 1)};
  }
}

// kRows rows of A by the kColumns rows of W from `first`. A scale multiplies its block's sum; with
// kOffsets, it and the offset go into each weight instead.
template <DType kType, bool kOffsets, int kSteps, int kRows, int kColumns>
HWY_INLINE void dot_tile(const Dot& job, int first) {
  const DotColumn* columns = job.columns.data() + first;
  const int64_t chain = std::min(int64_t{1} << job.layout.block_bits, kMaxLaneTerms * kLanes);
  constexpr float kUnit = kSteps == 1 ? Decoder<kType>::kUnit : kInterleavedUnit;
  constexpr int kSums = kColumns * kRows;
  Floats totals[kSums];
  for (Floats& total : totals) total = hn::Zero(kFloats);
  for (int64_t k = 0; k < job.count;) {
    const int64_t block = k >> job.layout.block_bits;
    Floats tile[kSums];
    LOWMM_UNROLL
    for (Floats& sum : tile) sum = hn::Zero(kFloats);
    for (const int64_t end = std::min(k + chain, job.count); k < end; k += kSteps * kStep) {
      LOWMM_UNROLL
      for (int i = 0; i < kSteps * kColumns; ++i) {
        const int part = i / kColumns;
        const int column = i % kColumns;
        Pair w = load_weights<kType, kSteps>(columns[column], k, part);
        if constexpr (kOffsets) {
          const Floats scale = hn::Set(kFloats, columns[column].row.scales[block * job.layout.stride]);
          const Floats offset = hn::Set(kFloats, columns[column].row.offsets[block]);
          w = {hn::MulAdd(w.low, scale, offset), hn::MulAdd(w.high, scale, offset)};
        }
        LOWMM_UNROLL
        for (int row = 0; row < kRows; ++row) {
          const Pair a = load_pair(job.a + row * kDotPitch + k + part * kStep);
          Floats& sum = tile[column * kRows + row];
          sum = hn::MulAdd(a.high, w.high, hn::MulAdd(a.low, w.low, sum));
        }
      }
    }
    LOWMM_UNROLL
    for (int i = 0; i < kSums; ++i) {
      const float scale = kOffsets ? 1 : columns[i / kRows].row.scales[block * job.layout.stride];
      totals[i] = hn::MulAdd(tile[i], hn::Set(kFloats, scale), totals[i]);
    }
  }
  for (int i = 0; i < kSums; ++i) {
    const float sum = hn::GetLane(hn::SumOfLanes(kFloats, totals[i]));
    job.sums[i % kRows * job.sums_pitch + first + i / kRows] += sum * kUnit * job.layout.global;
  }
}

template <DType kType, bool kOffsets, int kSteps, int kRows = kDotRows>
void dot_rows(const Dot& job) {
  if constexpr (kRows > 1) {
    if (job.a_rows < kRows) return dot_rows<kType, kOffsets, kSteps, kRows - 1>(job);
  }
  // The accumulators may take half of the registers.
  constexpr int kColumns = 2 * kRows * kDotColumns <= kRegisters ? kDotColumns : kDotColumns / 2;
  for (int first = 0; first < kDotColumns; first += kColumns) {
    dot_tile<kType, kOffsets, kSteps, kRows, kColumns>(job, first);
  }
}

template <DType kType>
void dot(const Dot& job) {
  if constexpr (kType == DType::i4) {
    if (job.columns[0].row.offsets != nullptr) return dot_rows<kType, true, 1>(job);
    if (job.interleaved) return dot_rows<kType, false, kInterleavedSteps>(job);
  }
  dot_rows<kType, false, 1>(job);
}

}  // namespace lowmm::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
