// Decode-and-dot: W goes from memory to the multiplier in registers, with vectors along K.
#if defined(LOWMM_CPU_SIMD_DOT_INL) == defined(HWY_TARGET_TOGGLE)  // once for each instruction set
#ifdef LOWMM_CPU_SIMD_DOT_INL
#undef LOWMM_CPU_SIMD_DOT_INL
#else
#define LOWMM_CPU_SIMD_DOT_INL
#endif

#include <algorithm>

#include "cpu/simd/decode-inl.hpp"
#include "cpu/simd/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace lowmm::cpu::simd::HWY_NAMESPACE {

// kRows rows of A by the kColumns rows of W from `first`.
template <DType kType, int kRows, int kColumns>
HWY_INLINE void dot_tile(const Dot& job, int first) {
  std::array<std::array<Floats, kRows>, kColumns> tile;
  LOWMM_UNROLL
  for (auto& column : tile) {
    LOWMM_UNROLL
    for (Floats& sum : column) sum = hn::Zero(kFloats);
  }
  for (int64_t k = 0, scale_index = 0; k < job.count; scale_index += job.scale_stride) {
    std::array<Floats, kColumns> scales;
    LOWMM_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      scales[column] = hn::Set(kFloats, job.columns[first + column].scales[scale_index]);
    }
    for (const int64_t end = std::min(k + job.block, job.count); k < end; k += kStep) {
      LOWMM_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        const Pair w =
            times(Decoder<kType>::load(job.w, job.columns[first + column].index + k), scales[column]);
        LOWMM_UNROLL
        for (int row = 0; row < kRows; ++row) {
          const Pair a = load_pair(job.a + row * job.a_pitch + k);
          tile[column][row] = hn::MulAdd(a.high, w.high, hn::MulAdd(a.low, w.low, tile[column][row]));
        }
      }
    }
  }
  LOWMM_UNROLL
  for (int column = 0; column < kColumns; ++column) {
    LOWMM_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const float sum = hn::GetLane(hn::SumOfLanes(kFloats, tile[column][row]));
      job.sums[row * job.sums_pitch + first + column] += sum * Decoder<kType>::kUnit;
    }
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
