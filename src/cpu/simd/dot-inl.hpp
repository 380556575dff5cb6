// Decode-and-dot: W goes from memory to the multiplier in registers, with vectors along K.
#if defined(LOWMM_CPU_SIMD_DOT_INL) == defined(HWY_TARGET_TOGGLE)  // once for each instruction set
#ifdef LOWMM_CPU_SIMD_DOT_INL
#undef LOWMM_CPU_SIMD_DOT_INL
#else
#define LOWMM_CPU_SIMD_DOT_INL
#endif

#include <hwy/cache_control.h>

#include <algorithm>

#include "core/problem.hpp"
#include "cpu/simd/decode-inl.hpp"
#include "cpu/simd/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace lowmm::cpu::simd::HWY_NAMESPACE {

// Integer weights make few distinct products, whose rounding errors add up instead of cancelling.
inline constexpr int64_t kMaxLaneTerms = 512;

// kRows rows of A by the kColumns rows of W from `first`. A scale multiplies its block's sum; with
// kOffsets, it and the offset go into each weight instead.
template <DType kType, bool kOffsets, int kRows, int kColumns>
HWY_INLINE void dot_tile(const Dot& job, int first) {
  const DotColumn* columns = job.columns.data() + first;
  const int64_t chain = std::min(int64_t{1} << job.layout.block_bits, kMaxLaneTerms * kLanes);
  constexpr int kSums = kColumns * kRows;
  Floats totals[kSums];
  for (Floats& total : totals) total = hn::Zero(kFloats);
  for (int64_t k = 0; k < job.count;) {
    const int64_t block = k >> job.layout.block_bits;
    Floats tile[kSums];
    LOWMM_UNROLL
    for (Floats& sum : tile) sum = hn::Zero(kFloats);
    for (const int64_t end = std::min(k + chain, job.count); k < end; k += kStep) {
      LOWMM_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        hwy::Prefetch(columns[column].next + (core::is_4bit(kType) ? k >> 1 : core::bytes_of(kType, k)));
        Pair w = Decoder<kType>::load(columns[column].data, k);
        if constexpr (kOffsets) {
          const Floats scale = hn::Set(kFloats, columns[column].row.scales[block * job.layout.stride]);
          const Floats offset = hn::Set(kFloats, columns[column].row.offsets[block]);
          w = {hn::MulAdd(w.low, scale, offset), hn::MulAdd(w.high, scale, offset)};
        }
        LOWMM_UNROLL
        for (int row = 0; row < kRows; ++row) {
          const Pair a = load_pair(job.a + row * kDotPitch + k);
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
    job.sums[i % kRows * job.sums_pitch + first + i / kRows] +=
        sum * Decoder<kType>::kUnit * job.layout.global;
  }
}

template <DType kType, bool kOffsets = false, int kRows = kDotRows>
void dot(const Dot& job) {
  if constexpr (kType == DType::i4 && !kOffsets && kRows == kDotRows) {
    if (job.columns[0].row.offsets != nullptr) return dot<kType, true>(job);
  }
  if constexpr (kRows > 1) {
    if (job.a_rows < kRows) return dot<kType, kOffsets, kRows - 1>(job);
  }
  // The sums may take half of the registers.
  constexpr int kColumns = 2 * kRows * kDotColumns <= kRegisters ? kDotColumns : kDotColumns / 2;
  for (int first = 0; first < kDotColumns; first += kColumns) {
    dot_tile<kType, kOffsets, kRows, kColumns>(job, first);
  }
}

}  // namespace lowmm::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
