// The consumers' walk along K for one tile, in terms of the MMA's sides.
#pragma once

#include <type_traits>

#include "cuda/hopper/shared.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class MainLoop {
 public:
  __device__ MainLoop(const Params& params, const Seat& seat, const Consumer& self)
      : params_(params),
        self_(self),
        stages_(params, kStagePairs, params.stages),
        factors_(params, kFactorPairs, 2),
        // Lane i frees a stage in the i-th of the CTAs that load for this one.
        releases_(self.lane < params.scheduler.sharers()),
        release_barriers_(ptx::in_cta(
            stages_.empty(), params.scheduler.rank(0, 0, seat.part) + (releases_ ? self.lane : 0))) {}

  // The element types choose among whole loops, so that they cost no kernels of their own.
  template <class Idle>
  __device__ __forceinline__ void run(typename T::Sums& sums, Steps steps, Idle between_stages) {
    using enum ptx::MmaType;
    // Without this ptxas finds a way round the loops, and serializes the wgmmas.
    __builtin_assume(steps.count > 0);
    const ptx::MmaType type = params_.mma_type;
    if constexpr (T::kPromoted) {
      // Block scales come only with E4M3. Mixed pairs without them multiply by the ones of set_up_shared().
      if (type == e4m3_e4m3 && !params_.has_factors) return sum_promoted<e4m3_e4m3, false>(sums, steps);
      if (type == e4m3_e4m3) return sum_promoted<e4m3_e4m3, true>(sums, steps);
      if (type == e4m3_e5m2) return sum_promoted<e4m3_e5m2, true>(sums, steps);
      if (type == e5m2_e4m3) return sum_promoted<e5m2_e4m3, true>(sums, steps);
      sum_promoted<e5m2_e5m2, false>(sums, steps);
    } else {
      if (type == e4m3_e4m3) return sum_directly<e4m3_e4m3>(sums, steps.count, between_stages);
      if (type == bf16) return sum_directly<bf16>(sums, steps.count, between_stages);
      if (type == f16) return sum_directly<f16>(sums, steps.count, between_stages);
      if (type == e4m3_e5m2) return sum_directly<e4m3_e5m2>(sums, steps.count, between_stages);
      if (type == e5m2_e4m3) return sum_directly<e5m2_e4m3>(sums, steps.count, between_stages);
      sum_directly<e5m2_e5m2>(sums, steps.count, between_stages);
    }
  }

 private:
  using Slab = typename T::Slab;

  static constexpr int kRowUnits = planning::kStageBytes / 16;  // descriptors count 16 bytes

  struct Stage {
    int slot;
    uint32_t a;  // descriptors, of this warpgroup's first slab and of the columns
    uint32_t b;
  };

  // One stage's block scales. The tile lies within one block of the weights.
  struct Factors {
    int offset;
    float weight;
    float rows[2 * T::kSlabs];  // of this thread's rows, where those are tokens
  };

  __device__ __forceinline__ Stage stage_at(int slot) const {
    const uint32_t tile = ptx::tile_descriptor(shared_address(0)) + slot * (T::kStageBytes / 16);
    return {slot, tile + self_.slab_row<T>(0) * kRowUnits, tile + T::kRows * kRowUnits};
  }

  // The descriptors are worked out a stage ahead, so that nothing stands between the wait and the wgmmas.
  __device__ __forceinline__ Stage take_stage(bool known_full = false) {
    if (!known_full) stages_.wait_full();
    const Stage stage = next_;
    stages_.advance();
    next_ = stage_at(stages_.slot());
    return stage;
  }

  __device__ __forceinline__ void release(int slot) const {
    if (releases_) ptx::barrier_arrive(release_barriers_ + 16 * slot);
  }

  template <ptx::MmaType kType>
  __device__ __forceinline__ static void multiply(Slab& sums, const Stage& stage, int slab, bool add) {
    const uint32_t a = stage.a + slab * planning::kSlabRows * kRowUnits;
#pragma unroll
    for (int k = 0; k < kRowUnits; k += 2) ptx::wgmma<kType>(sums, a + k, stage.b + k, add || k > 0);
  }

  template <ptx::MmaType kType, class Idle>
  __device__ __forceinline__ void sum_directly(typename T::Sums& sums, int steps, Idle between_stages) {
    // A stage is freed while the next one runs, unless the ring is too short to spare it.
    constexpr bool kOverlap = !T::kStreaming || T::kStageBytes < 24 * 1024 || T::kGroups == 1;
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const Stage stage = take_stage();
      ptx::wgmma_fence();
#pragma unroll
      for (int slab = 0; slab < T::kSlabs; ++slab) multiply<kType>(sums[slab], stage, slab, step > 0);
      ptx::wgmma_commit();
      ptx::wgmma_wait<kOverlap ? 1 : 0>();
      if (!kOverlap || step > 0) release(kOverlap ? previous : stage.slot);
      previous = stage.slot;
      between_stages();
    }
    ptx::wgmma_wait<0>();
    if (kOverlap) release(previous);
#pragma unroll
    for (int slab = 0; slab < T::kSlabs; ++slab) ptx::pin(sums[slab]);
  }

  // Each stage is summed apart in scratch registers, and then added to the totals.
  template <ptx::MmaType kType, bool kScaled>
  __device__ __forceinline__ void sum_promoted(typename T::Sums& sums, Steps steps) {
#pragma unroll
    for (int i = 0; i < T::kSlabs * T::kColumns / 2; ++i)
      sums[i / (T::kColumns / 2)][i % (T::kColumns / 2)] = 0.0F;
    if constexpr (T::kInFlight == 2) {
      promote_overlapped<kType, kScaled>(sums[0], steps);
    } else {
      promote_in_turns<kType, kScaled>(sums, steps);
    }
    if (kScaled && params_.has_factors) free_factors();
  }

  template <ptx::MmaType kType>
  __device__ __forceinline__ static void start(Slab& scratch, const Stage& stage, int slab) {
    ptx::wgmma_fence();
    multiply<kType>(scratch, stage, slab, false);
    ptx::wgmma_commit();
  }

  // Another warpgroup keeps the tensor cores busy during the additions. A warpgroup has little time
  // between its wgmmas, so it tests the next stage's barrier and reads its scales a stage ahead.
  template <ptx::MmaType kType, bool kScaled>
  __device__ __forceinline__ void promote_in_turns(typename T::Sums& sums, Steps steps) {
    const int end = steps.first + steps.count;
    bool next_is_full = false;
    int step = steps.first;
#pragma unroll 1
    do {
      if (kScaled) reach_factors(step, steps);
      const int chunk_end = kScaled ? min(end, (step | (planning::kFactorStages - 1)) + 1) : end;
      Factors next = factors_of<kScaled>(step);
#pragma unroll 1
      do {
        const Stage stage = take_stage(next_is_full);
        const Factors factors = next;
#pragma unroll
        for (int slab = 0; slab < T::kSlabs; ++slab) {
          Slab scratch;
          start<kType>(scratch, stage, slab);
          const bool last = slab + 1 == T::kSlabs;
          if (last) {
            next_is_full = stages_.is_full();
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
      const Stage stage = take_stage();
      start<kType>(scratch, stage, 0);
      return stage.slot;
    };
    const auto end = [&](Slab& scratch, int slot, int at, auto still_in_flight) {
      if (kScaled) reach_factors(at, steps);
      add_stage<kScaled, still_in_flight.value>(sums, scratch, factors_of<kScaled>(at), 0, slot, true);
    };
    constexpr std::integral_constant<int, 0> kNone;
    constexpr std::integral_constant<int, 1> kOne;
    const int last = steps.first + steps.count - 1;
    Slab even;
    Slab odd;
    int even_slot = begin(even);
    int step = steps.first;
#pragma unroll 1
    for (; step + 2 <= last; step += 2) {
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

  // Block scales come in the chunks that load_factors() brings.
  __device__ __forceinline__ void reach_factors(int step, Steps steps) {
    if (!params_.has_factors || (step % planning::kFactorStages != 0 && step != steps.first)) return;
    if (step != steps.first) free_factors();
    factors_.wait_full();
  }

  __device__ __forceinline__ void free_factors() {
    arrive_as_warp(factors_.empty());
    factors_.advance();
  }

  template <bool kScaled>
  __device__ __forceinline__ static float factor(int offset, int entry) {
    return kScaled ? shared_at<float>(offset + 16 * entry) : 1.0F;
  }

  template <bool kScaled>
  __device__ __forceinline__ Factors factors_of(int step) const {
    constexpr bool kByRow = kScaled && !T::kWeightsOnRows;
    Factors factors{factors_offset<T>(params_, factors_.slot(), step & (planning::kFactorStages - 1))};
    factors.weight = factor<kScaled>(factors.offset, T::kTokens);
#pragma unroll
    for (int i = 0; i < 2 * T::kSlabs; ++i) {
      factors.rows[i] = factor<kByRow>(factors.offset, self_.row<T>(i / 2) + i % 2 * 8);
    }
    return factors;
  }

  template <bool kScaled, int kStillInFlight>
  __device__ __forceinline__ void add_stage(Slab& sums, Slab& scratch, const Factors& factors, int slab,
                                            int slot, bool frees_slot) const {
    constexpr bool kByColumn = kScaled && T::kWeightsOnRows;
    const float upper = factors.weight * factors.rows[2 * slab];
    const float lower = factors.weight * factors.rows[2 * slab + 1];
    ptx::wgmma_wait<kStillInFlight>();
    ptx::pin(scratch);
    if (frees_slot) release(slot);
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
  Ring stages_;
  Ring factors_;
  bool releases_;
  uint32_t release_barriers_;
  Stage next_ = stage_at(0);
};

}  // namespace lowmm::cuda::hopper
