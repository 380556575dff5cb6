// MXFP8 weights at any scales, against MXFP8 tokens or E4M3 ones with no block scales. One wgmma covers one
// block, whose sums are then added to FP32 totals. Scales are multiplied as BF16, which holds every E8M0
// value and has FP32's range.
#pragma once

#include "cuda/hopper/loops/stages.cuh"
#include "cuda/pair_math.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class MicroscaledLoop {
 public:
  __device__ MicroscaledLoop(const Params& params, const Seat& seat, const Consumer& self)
      : params_(params), self_(self), stages_(params, seat, self), factors_(params) {}

  template <class Idle>
  __device__ __forceinline__ void run(typename T::Sums& sums, Steps steps, Idle /*between_stages*/) {
    static_assert(T::kSlabs == 1 && T::kWeightsOnRows);
    clear<T>(sums);
    if (params_.token_factors.data != nullptr) {
      sum<true>(sums[0], steps);
    } else {
      sum<false>(sums[0], steps);
    }
    factors_.finish();
  }

 private:
  using Slab = typename T::Slab;
  using Math = PairMath<DType::bf16>;

  static constexpr int kInFlight = T::kBlocksInFlight;

  // Of two blocks, which lie 16 bits apart in a word of scales. So the turns take blocks 0, 2, 1 and 3.
  struct Scales {
    uint32_t rows[2];
    uint32_t columns[2 * T::kUnits];
  };

  template <bool kTokenScales>
  __device__ __forceinline__ void sum(Slab& sums, Steps steps) {
#pragma unroll 1
    for (int step = steps.first; step < steps.first + steps.count; ++step) {
      const Stage stage = stages_.take();
      Slab scratch[kInFlight];
#pragma unroll
      for (int turn = 0; turn < kInFlight; ++turn) start(scratch[turn], stage, turn);
      factors_.reach(step, steps);
      const Scales even = scales_of(factors_.offset(step), 0);
      add_turn<kTokenScales, 0>(sums, scratch, stage, even);
      add_turn<kTokenScales, 1>(sums, scratch, stage, even);
      const Scales odd = scales_of(factors_.offset(step), 1);
      add_turn<kTokenScales, 2>(sums, scratch, stage, odd);
      add_turn<kTokenScales, 3>(sums, scratch, stage, odd);
    }
  }

  __device__ __forceinline__ static void start(Slab& scratch, const Stage& stage, int turn) {
    const int k = 2 * (turn / 2 + turn % 2 * 2);
    ptx::wgmma_fence();
    ptx::wgmma<ptx::MmaType::e4m3_e4m3>(scratch, ptx::Descriptor{stage.a + k}, ptx::Descriptor{stage.b + k},
                                        false);
    ptx::wgmma_commit();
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

  // A product of pairs whose low half is zero is an FP32 value as it stands. The NaN scale was read as
  // infinity, which makes that half NaN, and with it the whole.
  template <bool kTokenScales, int kTurn>
  __device__ __forceinline__ void add_turn(Slab& sums, Slab (&scratch)[kInFlight], const Stage& stage,
                                           const Scales& scales) const {
    constexpr uint32_t kZeroThenOne = 0x3F800000U;
    const uint32_t rows[2] = {Math::mul(Math::both(scales.rows[0], kTurn % 2), kZeroThenOne),
                              Math::mul(Math::both(scales.rows[1], kTurn % 2), kZeroThenOne)};
    Slab& own = scratch[kTurn % kInFlight];
    ptx::wgmma_wait<std::min(kInFlight - 1, 3 - kTurn)>();
    ptx::pin(own);
    if (kTurn == 3) stages_.release(stage.slot);
#pragma unroll
    for (int i = 0; i < T::kColumns / 2; ++i) {
      const uint32_t row = rows[i / 2 % 2];
      const uint32_t column = Math::both(scales.columns[i / 4 * 2 + i % 2], kTurn % 2);
      sums[i] += own[i] * __uint_as_float(kTokenScales ? Math::mul(row, column) : row);
    }
    ptx::pin(sums);
    if (kTurn + kInFlight < 4) start(own, stage, kTurn + kInFlight);
  }

  const Params& params_;
  Consumer self_;
  StageReader<T> stages_;
  FactorReader<T> factors_;
};

}  // namespace lowmm::cuda::hopper
