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

// kRows rows of A by the kColumns rows of W from `first`. A scale multiplies its block's sum.
template <DType kType, int kRows, int kColumns>
HWY_INLINE void dot_tile(const Dot& job, int first) {
  const DotColumn* columns = job.columns.data() + first;
  constexpr int kSums = kColumns * kRows;
  Floats totals[kSums];
  for (Floats& total : totals) total = hn::Zero(kFloats);
  for (int64_t k = 0, block = 0; k < job.count; ++block) {
    Floats tile[kSums];
    LOWMM_UNROLL
    for (Floats& sum : tile) sum = hn::Zero(kFloats);
    for (const int64_t end = std::min(k + job.block, job.count); k < end; k += kStep) {
      LOWMM_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        hwy::Prefetch(columns[column].next + k * core::element_bytes(kType));
        const Pair w = Decoder<kType>::load(columns[column].data, k);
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
      const float scale = columns[i / kRows].scales[block * job.scale_stride];
      totals[i] = hn::MulAdd(tile[i], hn::Set(kFloats, scale), totals[i]);
    }
  }
  for (int i = 0; i < kSums; ++i) {
    const float sum = hn::GetLane(hn::SumOfLanes(kFloats, totals[i]));
    job.sums[i % kRows * job.sums_pitch + first + i / kRows] += sum * Decoder<kType>::kUnit;
  }
}

template <DType kType, int kRows = kDotRows>
void dot(const Dot& job) {
  if constexpr (kRows > 1) {
    if (job.a_rows < kRows) return dot<kType, kRows - 1>(job);
  }
  // The sums may take half of the registers.
  constexpr int kColumns = 2 * kRows * kDotColumns <= kRegisters ? kDotColumns : kDotColumns / 2;
  for (int first = 0; first < kDotColumns; first += kColumns) dot_tile<kType, kRows, kColumns>(job, first);
}

}  // namespace lowmm::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
