// MXFP8 on both sides, at any scales. One wgmma covers one block, whose sums are then added to FP32 totals
// under both scales. Few tokens' scales are converted here, in pairs of BF16, which holds every E8M0 value
// and has FP32's range. Those of many come as FP32, whose products take half as much of the arithmetic units.
#pragma once

#include "cuda/hopper/loops/stages.cuh"
#include "cuda/pair_math.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class MicroscaledLoop {
 public:
  __device__ MicroscaledLoop(const Params& params, const Seat& seat, const Consumer& self)
      : self_(self), stages_(params, seat, self), factors_(params) {}

  template <class Idle>
  __device__ __forceinline__ void run(typename T::Sums& sums, Steps steps, Idle /*between_stages*/) {
    static_assert(T::kSlabs == 1 && T::kWeightsOnRows);
    clear<T>(sums);
#pragma unroll 1
    for (int step = steps.first; step < steps.first + steps.count; ++step) {
      const Stage stage = stages_.take();
      Slab scratch[kInFlight];
#pragma unroll
      for (int turn = 0; turn < kInFlight; ++turn) start(scratch[turn], stage, turn);
      factors_.reach(step, steps);
      Scales scales;
      add_turn<0>(sums[0], scratch, stage, step, scales);
      add_turn<1>(sums[0], scratch, stage, step, scales);
      add_turn<2>(sums[0], scratch, stage, step, scales);
      add_turn<3>(sums[0], scratch, stage, step, scales);
    }
    factors_.finish();
  }

 private:
  using Slab = typename T::Slab;
  using Math = PairMath<DType::bf16>;

  // The bits of one block's in FP32, or those of two blocks that lie 16 bits apart in a word of scales.
  struct Scales {
    uint32_t rows[2];
    uint32_t columns[2 * T::kUnits];
  };

  static constexpr int kInFlight = T::kBlocksInFlight;

  __device__ static constexpr int block_of(int turn) { return turn / 2 + turn % 2 * 2; }

  __device__ __forceinline__ static void start(Slab& scratch, const Stage& stage, int turn) {
    const int k = 2 * block_of(turn);
    ptx::wgmma_fence();
    ptx::wgmma<ptx::MmaType::e4m3_e4m3>(scratch, ptx::Descriptor{stage.a + k}, ptx::Descriptor{stage.b + k},
                                        false);
    ptx::wgmma_commit();
  }

  template <int kTurn>
  __device__ __forceinline__ void add_turn(Slab& sums, Slab (&scratch)[kInFlight], const Stage& stage,
                                           int step, Scales& scales) const {
    if constexpr (T::kWidensFactors) {
      scales = widened_scales_of(step, block_of(kTurn));
    } else if constexpr (kTurn % 2 == 0) {
      scales = scales_of(factors_.offset(step), kTurn / 2);
    }
    Slab& own = scratch[kTurn % kInFlight];
    ptx::wgmma_wait<std::min(kInFlight - 1, 3 - kTurn)>();
    ptx::pin(own);
    if (kTurn == 3) stages_.release(stage.slot);
    T::kWidensFactors ? add_widened_block(sums, own, scales) : add_block(sums, own, scales, kTurn % 2);
    ptx::pin(sums);
    if (kTurn + kInFlight < 4) start(own, stage, kTurn + kInFlight);
  }

  __device__ __forceinline__ Scales scales_of(int offset, int odd) const {
    const auto pair = [&](int entry) {
      return e8m0_pair_to_bf16(shared_at<uint32_t>(offset + 16 * entry), odd);
    };
    Scales scales;
#pragma unroll
    for (int i = 0; i < 2; ++i) scales.rows[i] = pair(T::kTokens + self_.row<T>(0) + 8 * i);
#pragma unroll
    for (int i = 0; i < 2 * T::kUnits; ++i) scales.columns[i] = pair(self_.column(i / 2) + i % 2);
    return scales;
  }

  __device__ __forceinline__ Scales widened_scales_of(int step, int block) const {
    Scales scales;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto word =
          shared_at<uint32_t>(factors_.offset(step) + 16 * (T::kTokens + self_.row<T>(0) + 8 * i));
      scales.rows[i] = __float_as_uint(e8m0_to_float(word, block));
    }
    const int tokens = widened_offset<T>(factors_.offset(step & ~3), step & 3, block);
#pragma unroll
    for (int unit = 0; unit < T::kUnits; ++unit) {
      const auto pair = shared_at<uint2>(tokens + 4 * self_.column(unit));
      scales.columns[2 * unit] = pair.x;
      scales.columns[2 * unit + 1] = pair.y;
    }
    return scales;
  }

  __device__ __forceinline__ static void add_widened_block(Slab& sums, const Slab& scratch,
                                                           const Scales& scales) {
#pragma unroll
    for (int i = 0; i < T::kColumns / 2; ++i)
      sums[i] += scratch[i] * (__uint_as_float(scales.rows[i / 2 % 2]) *
                               __uint_as_float(scales.columns[i / 4 * 2 + i % 2]));
  }

  // A product of pairs whose low half is zero is an FP32 value as it stands. The NaN scale was read as
  // infinity, which makes that half NaN, and with it the whole.
  __device__ __forceinline__ static void add_block(Slab& sums, const Slab& scratch, const Scales& scales,
                                                   int half) {
    constexpr uint32_t kZeroThenOne = 0x3F800000U;
    const uint32_t rows[2] = {Math::mul(Math::both(scales.rows[0], half), kZeroThenOne),
                              Math::mul(Math::both(scales.rows[1], half), kZeroThenOne)};
#pragma unroll
    for (int i = 0; i < T::kColumns / 2; ++i) {
      const uint32_t column = Math::both(scales.columns[i / 4 * 2 + i % 2], half);
      sums[i] += scratch[i] * __uint_as_float(Math::mul(rows[i / 2 % 2], column));
    }
  }

  Consumer self_;
  StageReader<T> stages_;
  FactorReader<T> factors_;
};

}  // namespace lowmm::cuda::hopper
