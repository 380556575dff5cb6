// The consumers' walk along K for one tile, in terms of the MMA's sides.
#pragma once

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
        factors_(params, kFactorPairs, 2) {
    // Lane i frees a stage in the i-th of the CTAs that load for this one.
    const uint32_t empty = stages_.empty();
    releases_ = self.lane < params.scheduler.sharers();
    release_barriers_ =
        releases_ ? ptx::in_cta(empty, params.scheduler.rank(0, 0, seat.part) + self.lane) : empty;
  }

  // The element types choose among whole loops, so that they cost no kernels of their own.
  template <class Idle>
  __device__ __forceinline__ void run(typename T::Sums& sums, int steps, Idle between_stages) {
    using enum ptx::MmaType;
    const ptx::MmaType type = params_.mma_type;
    if (type == e4m3_e4m3) return run_as<e4m3_e4m3>(sums, steps, between_stages);
    if constexpr (!T::kPromoted) {
      if (type == bf16) return run_as<bf16>(sums, steps, between_stages);
      if (type == f16) return run_as<f16>(sums, steps, between_stages);
    }
    if (type == e4m3_e5m2) return run_as<e4m3_e5m2>(sums, steps, between_stages);
    if (type == e5m2_e4m3) return run_as<e5m2_e4m3>(sums, steps, between_stages);
    run_as<e5m2_e5m2>(sums, steps, between_stages);
  }

 private:
  using Slab = typename T::Slab;

  template <ptx::MmaType kType, class Idle>
  __device__ __forceinline__ void run_as(typename T::Sums& sums, int steps, Idle between_stages) {
    if constexpr (T::kPromoted) {
      sum_promoted<kType>(sums, steps);
    } else {
      sum_directly<kType>(sums, steps, between_stages);
    }
  }

  template <ptx::MmaType kType>
  __device__ __forceinline__ void multiply(Slab& sums, int slot, int slab, bool add) const {
    constexpr int kRowUnits = planning::kStageBytes / 16;
    const uint32_t stage = ptx::tile_descriptor(shared_address(0)) + slot * (T::kStageBytes / 16);
    const uint32_t a = stage + self_.slab_row<T>(slab) * kRowUnits;
    const uint32_t b = stage + T::kRows * kRowUnits;
#pragma unroll
    for (int k = 0; k < kRowUnits; k += 2) ptx::wgmma<kType>(sums, a + k, b + k, add || k > 0);
  }

  __device__ __forceinline__ void release(int slot) const {
    if (releases_) ptx::barrier_arrive(release_barriers_ + 16 * slot);
  }

  template <ptx::MmaType kType, class Idle>
  __device__ __forceinline__ void sum_directly(typename T::Sums& sums, int steps, Idle between_stages) {
    // A stage is freed while the next one runs, unless the ring is too short to spare it.
    constexpr bool kOverlap = !T::kStreaming || T::kStageBytes < 24 * 1024;
    int previous = 0;
    __builtin_assume(steps > 0);  // or ptxas finds a way round the loop, and serializes the wgmmas
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      stages_.wait_full();
      ptx::wgmma_fence();
#pragma unroll
      for (int slab = 0; slab < T::kSlabs; ++slab)
        multiply<kType>(sums[slab], stages_.slot(), slab, step > 0);
      ptx::wgmma_commit();
      ptx::wgmma_wait<kOverlap ? 1 : 0>();
      if (!kOverlap || step > 0) release(kOverlap ? previous : stages_.slot());
      previous = stages_.slot();
      stages_.advance();
      between_stages();
    }
    ptx::wgmma_wait<0>();
    if (kOverlap) release(previous);
#pragma unroll
    for (int slab = 0; slab < T::kSlabs; ++slab) ptx::pin(sums[slab]);
  }

  template <ptx::MmaType kType>
  __device__ __forceinline__ void sum_promoted(typename T::Sums& sums, int steps) {
#pragma unroll
    for (int slab = 0; slab < T::kSlabs; ++slab) {
#pragma unroll
      for (int i = 0; i < T::kColumns / 2; ++i) sums[slab][i] = 0.0F;
    }
#pragma unroll 1
    for (; steps > 0; steps -= T::kFactorStages) {
      factors_.wait_full();
      const int count = min(steps, T::kFactorStages);
      int stage = 0;
#pragma unroll 1
      for (; stage + T::kInFlight <= count; stage += T::kInFlight)
        promote_stages<kType, T::kInFlight>(sums, stage);
      if (T::kInFlight > 1 && stage < count) promote_stages<kType, 1>(sums, stage);
      arrive_as_warp(factors_.empty());
      factors_.advance();
    }
  }

  // Sums kCount stages apart, and adds each to the totals. Another warpgroup, or the next of these
  // stages, keeps the tensor cores busy meanwhile.
  template <ptx::MmaType kType, int kCount>
  __device__ __forceinline__ void promote_stages(typename T::Sums& sums, int first_stage) {
    Slab scratch[kCount];
    int slots[kCount];
    // Read first, or the compiler stalls the issue of the wgmmas with it.
    float2 by_row[T::kSlabs][kCount];
#pragma unroll
    for (int i = 0; i < T::kSlabs * kCount; ++i)
      by_row[i / kCount][i % kCount] = row_factors(i / kCount, first_stage + i % kCount);
#pragma unroll
    for (int slab = 0; slab < T::kSlabs; ++slab) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (slab == 0) {
          stages_.wait_full();
          slots[i] = stages_.slot();
          stages_.advance();
        }
        ptx::wgmma_fence();
        multiply<kType>(scratch[i], slots[i], slab, false);
        ptx::wgmma_commit();
      }
      add_scaled<kCount - 1>(sums[slab], scratch[0], by_row[slab][0], first_stage, slots[0],
                             slab + 1 == T::kSlabs);
      if constexpr (kCount > 1)
        add_scaled<0>(sums[slab], scratch[1], by_row[slab][1], first_stage + 1, slots[1], true);
    }
  }

  // The block scales that are the same all along this thread's two rows.
  __device__ __forceinline__ float2 row_factors(int slab, int stage) const {
    const int factors = factors_offset<T>(params_, factors_.slot(), stage);
    const int row = self_.row<T>(slab);
    const float weight = shared_at<float>(factors + 4 * (T::kTokens + (T::kWeightsOnRows ? row / 128 : 0)));
    if constexpr (T::kWeightsOnRows) return {weight, weight};
    return {weight * shared_at<float>(factors + 4 * row), weight * shared_at<float>(factors + 4 * (row + 8))};
  }

  template <int kStillInFlight>
  __device__ __forceinline__ void add_scaled(Slab& sums, Slab& scratch, float2 by_row, int stage, int slot,
                                             bool frees_slot) const {
    ptx::wgmma_wait<kStillInFlight>();
    ptx::pin(scratch);
    if (frees_slot) release(slot);
#pragma unroll
    for (int unit = 0; unit < T::kUnits; ++unit) {
      float4 by{by_row.x, by_row.x, by_row.y, by_row.y};
      if constexpr (T::kWeightsOnRows) {
        const int factors = factors_offset<T>(params_, factors_.slot(), stage);
        const float2 tokens = shared_at<float2>(factors + 4 * self_.column(unit));
        by = {by.x * tokens.x, by.x * tokens.y, by.x * tokens.x, by.x * tokens.y};
      }
      sums[4 * unit] += by.x * scratch[4 * unit];
      sums[4 * unit + 1] += by.y * scratch[4 * unit + 1];
      sums[4 * unit + 2] += by.z * scratch[4 * unit + 2];
      sums[4 * unit + 3] += by.w * scratch[4 * unit + 3];
    }
  }

  const Params& params_;
  Consumer self_;
  Ring stages_;
  Ring factors_;
  uint32_t release_barriers_;
  bool releases_;
};

}  // namespace lowmm::cuda::hopper
