// The FP32 microkernel. A tile is kTileRows rows of A by two vectors of W's rows, and its accumulators take
// three quarters of the registers: 6 x 16 on AVX2, 12 x 32 on AVX-512 and 12 x 8 on NEON.
#if defined(LOWMM_CPU_SIMD_TILE_INL) == defined(HWY_TARGET_TOGGLE)  // once for each instruction set
#ifdef LOWMM_CPU_SIMD_TILE_INL
#undef LOWMM_CPU_SIMD_TILE_INL
#else
#define LOWMM_CPU_SIMD_TILE_INL
#endif

#include <hwy/cache_control.h>

#include "cpu/simd/kernels.hpp"
#include "cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lowmm::cpu::simd::HWY_NAMESPACE {

inline constexpr int kTileRows = kRegisters * 3 / 8;

inline void transpose_panel(const float* rows, int depth, float* panel) {
#if LOWMM_REAL_VECTORS
  const hn::Full128<float> four;
  for (int64_t k = 0; k < depth; k += 4) {
    for (int64_t row = 0; row < kStep; row += 4) {
      const float* from = rows + row * kDepthPitch + k;
      hn::Vec128<float> v[4];
      for (int64_t i = 0; i < 4; ++i) v[i] = hn::LoadU(four, from + i * kDepthPitch);
      for (int round = 0; round < 2; ++round) {  // two perfect shuffles transpose 4 x 4
        const hn::Vec128<float> old[4] = {v[0], v[1], v[2], v[3]};
        for (int i = 0; i < 2; ++i) {
          v[2 * i] = hn::InterleaveLower(four, old[i], old[i + 2]);
          v[2 * i + 1] = hn::InterleaveUpper(four, old[i], old[i + 2]);
        }
      }
      for (int64_t i = 0; i < 4; ++i) hn::StoreU(v[i], four, panel + (k + i) * kStep + row);
    }
  }
#else
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t row = 0; row < kStep; ++row) panel[k * kStep + row] = rows[row * kDepthPitch + k];
  }
#endif
}

template <int kRows>
HWY_NOINLINE void multiply_tile(const float* a, const float* panel, int depth, float* sums,
                                int64_t sums_pitch) {
  Floats low[kRows];
  Floats high[kRows];
  LOWMM_UNROLL
  for (int64_t row = 0; row < kRows; ++row) {
    low[row] = high[row] = hn::Zero(kFloats);
    hwy::Prefetch(sums + row * sums_pitch);
    hwy::Prefetch(sums + row * sums_pitch + kLanes);
  }
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k) {
    const Pair w = load_pair(panel + k * kStep);
    LOWMM_UNROLL
    for (int64_t row = 0; row < kRows; ++row) {
      const Floats value = hn::Set(kFloats, a[row * kDepthPitch + k]);
      low[row] = hn::MulAdd(value, w.low, low[row]);
      high[row] = hn::MulAdd(value, w.high, high[row]);
    }
  }
  LOWMM_UNROLL
  for (int64_t row = 0; row < kRows; ++row) {
    const Pair old = load_pair(sums + row * sums_pitch);
    store_pair({hn::Add(old.low, low[row]), hn::Add(old.high, high[row])}, sums + row * sums_pitch);
  }
}

// Tiles of kRows while they fit, then one shorter tile.
template <int kRows = kTileRows>
void multiply_panel(const float* a, int64_t rows, const float* panel, int depth, float* sums,
                    int64_t sums_pitch) {
  for (; rows >= kRows; rows -= kRows) {
    multiply_tile<kRows>(a, panel, depth, sums, sums_pitch);
    a += int64_t{kRows} * kDepthPitch;
    sums += kRows * sums_pitch;
  }
  if constexpr (kRows > 1) multiply_panel<kRows - 1>(a, rows, panel, depth, sums, sums_pitch);
}

}  // namespace lowmm::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
