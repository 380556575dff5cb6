// The FP8 loop that sums each stage apart in scratch registers, and then adds it to FP32 totals.
#pragma once

#include <type_traits>

#include "cuda/hopper/loops/stages.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class PromotedLoop {
 public:
  __device__ PromotedLoop(const Params& params, const Seat& seat, const Consumer& self)
      : params_(params), self_(self), stages_(params, seat, self), factors_(params, seat, self) {}

  template <class Idle>
  __device__ __forceinline__ void run(typename T::Sums& sums, Steps steps, Idle /*between_stages*/) {
    using enum ptx::MmaType;
    const ptx::MmaType type = params_.mma_type;
    if constexpr (T::kScalesWeightRows)
      return type == e4m3_e4m3 ? sum<e4m3_e4m3, true>(sums, steps) : sum<e4m3_e5m2, true>(sums, steps);
    // Block scales come only with E4M3. Mixed pairs without them multiply by the ones of set_up_shared().
    if (T::kWindows || (type == e4m3_e4m3 && !params_.has_factors)) return sum<e4m3_e4m3, false>(sums, steps);
    if (type == e4m3_e4m3) return sum<e4m3_e4m3, true>(sums, steps);
    if (type == e4m3_e5m2) return sum<e4m3_e5m2, true>(sums, steps);
    if (type == e5m2_e4m3) return sum<e5m2_e4m3, true>(sums, steps);
    sum<e5m2_e5m2, false>(sums, steps);
  }

 private:
  using Slab = typename T::Slab;

  // One stage's block scales. The tile lies within one block of the weights.
  struct Factors {
    int offset;
    float weight;
    float rows[2 * T::kSlabs];  // of this thread's rows, where those have scales
  };

  template <ptx::MmaType kType, bool kScaled>
  __device__ __forceinline__ void sum(typename T::Sums& sums, Steps steps) {
    clear<T>(sums);
    if constexpr (T::kInFlight == 2) {
      promote_overlapped<kType, kScaled>(sums[0], steps);
    } else {
      promote_in_turns<kType, kScaled>(sums, steps);
    }
    if (kScaled) factors_.finish();
  }

  template <ptx::MmaType kType>
  __device__ __forceinline__ void start(Slab& scratch, const Stage& stage, int slab) const {
    ptx::wgmma_fence();
    stages_.template multiply<kType>(scratch, stage, slab, false);
    ptx::wgmma_commit();
  }

  // Another warpgroup keeps the tensor cores busy during the additions. A warpgroup has little time
  // between its wgmmas, so it tests the next stage's barrier and reads its scales a stage ahead.
  template <ptx::MmaType kType, bool kScaled>
  __device__ __forceinline__ void promote_in_turns(typename T::Sums& sums, Steps steps) {
    static_assert(T::kTeams == 1);
    const int end = steps.first + steps.count;
    bool next_is_full = false;
    int step = steps.first;
#pragma unroll 1
    do {
      if (kScaled) factors_.reach(step, steps);
      const int chunk_end = kScaled ? min(end, (step | (planning::kFactorStages - 1)) + 1) : end;
      Factors next = factors_of<kScaled>(step);
#pragma unroll 1
      do {
        const Stage stage = stages_.take(next_is_full);
        const Factors factors = next;
#pragma unroll
        for (int slab = 0; slab < T::kSlabs; ++slab) {
          Slab scratch;
          start<kType>(scratch, stage, slab);
          const bool last = slab + 1 == T::kSlabs;
          if (last) {
            next_is_full = stages_.next_is_full();
            next = factors_of<kScaled>(step + 1 < chunk_end ? step + 1 : step);
          }
          add_stage<kScaled, 0>(sums[slab], scratch, factors, slab, stage.slot, last);
        }
      } while (++step < chunk_end);
    } while (kScaled && step < end);
  }

  // The next stage's wgmmas run during the additions.
  template <ptx::MmaType kType, bool kScaled>
  __device__ __forceinline__ void promote_overlapped(Slab& sums, Steps steps) {
    const auto begin = [&](Slab& scratch) {
      const Stage stage = stages_.take();
      start<kType>(scratch, stage, 0);
      return stage.slot;
    };
    const auto end = [&](Slab& scratch, int slot, int at, auto still_in_flight) {
      if (kScaled) factors_.reach(at, steps);
      add_stage<kScaled, still_in_flight.value>(sums, scratch, factors_of<kScaled>(at), 0, slot, true);
    };
    constexpr std::integral_constant<int, 0> kNone;
    constexpr std::integral_constant<int, 1> kOne;
    const int last = steps.first + steps.count - 1;
    Slab even;
    Slab odd;
    int even_slot = begin(even);
    int step = steps.first;
    // Unless ptxas knows that all lanes agree, it moves each descriptor between kinds of registers.
#pragma unroll 1
    for (; uniform(last - step) >= 2; step += 2) {
      const int odd_slot = begin(odd);
      end(even, even_slot, step, kOne);
      even_slot = begin(even);
      end(odd, odd_slot, step + 1, kOne);
    }
    if (step < last) {
      const int odd_slot = begin(odd);
      end(even, even_slot, step, kOne);
      end(odd, odd_slot, step + 1, kNone);
    } else {
      end(even, even_slot, step, kNone);
    }
  }

  template <bool kScaled>
  __device__ __forceinline__ static float factor(int offset, int entry = 0) {
    return kScaled ? shared_at<float>(offset + (T::kBoxesFactors ? kBoxedFactorPitch : 16) * entry) : 1.0F;
  }

  template <bool kScaled>
  __device__ __forceinline__ Factors factors_of(int step) const {
    constexpr bool kByRow = kScaled && (!T::kWeightsOnRows || T::kScalesWeightRows);
    constexpr bool kByBlock = kScaled && !T::kScalesWeightRows;
    Factors factors{factors_.offset(step), factor<kByBlock>(factors_.weight_offset(step))};
    // A thread's rows are a multiple of 8 apart, so they share their swizzle.
    const int row = self_.row<T>(0);
    const int first = T::kBoxesFactors ? boxed_factor_offset(factors.offset, row) : factors.offset + 16 * row;
#pragma unroll
    for (int i = 0; i < 2 * T::kSlabs; ++i)
      factors.rows[i] = factor<kByRow>(first, i / 2 * planning::kSlabRows + i % 2 * 8);
    return factors;
  }

  template <bool kScaled, int kStillInFlight>
  __device__ __forceinline__ void add_stage(Slab& sums, Slab& scratch, const Factors& factors, int slab,
                                            int slot, bool frees_slot) const {
    constexpr bool kByColumn = kScaled && T::kWeightsOnRows && !T::kScalesWeightRows;
    const float upper = factors.weight * factors.rows[2 * slab];
    const float lower = factors.weight * factors.rows[2 * slab + 1];
    ptx::wgmma_wait<kStillInFlight>();
    ptx::pin(scratch);
    if (frees_slot) stages_.release(slot);
#pragma unroll
    for (int unit = 0; unit < T::kUnits; ++unit) {
      const float left = factor<kByColumn>(factors.offset, self_.column(unit));
      const float right = factor<kByColumn>(factors.offset, self_.column(unit) + 1);
      sums[4 * unit] += upper * left * scratch[4 * unit];
      sums[4 * unit + 1] += upper * right * scratch[4 * unit + 1];
      sums[4 * unit + 2] += lower * left * scratch[4 * unit + 2];
      sums[4 * unit + 3] += lower * right * scratch[4 * unit + 3];
    }
  }

  const Params& params_;
  Consumer self_;
  StageReader<T> stages_;
  FactorReader<T> factors_;
};

}  // namespace lowmm::cuda::hopper
