// The loop whose sums stay in the tensor core. INT8 sums come out as integers, in the bits of floats.
#pragma once

#include "cuda/hopper/loops/stages.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class DirectLoop {
 public:
  __device__ DirectLoop(const Params& params, const Seat& seat, const Consumer& self)
      : params_(params), stages_(params, seat, self) {}

  template <class Idle>
  __device__ __forceinline__ void run(typename T::Sums& sums, Steps steps, Idle between_stages) {
    if constexpr (!T::kMultipliesInt8) return sum_any(sums, steps, between_stages);
    int words[T::kSlabs][kWords];
    sum_any(words, steps, between_stages);
#pragma unroll
    for (int i = 0; i < T::kSlabs * kWords; ++i)
      sums[i / kWords][i % kWords] = __int_as_float(words[i / kWords][i % kWords]);
  }

  // For a warpgroup whose rows are all past the end of their group.
  __device__ __forceinline__ void skip(Steps steps) {
#pragma unroll 1
    for (int step = 0; step < steps.count; ++step) stages_.release(stages_.take().slot);
  }

 private:
  // Beside an INT8 loop, all keep their sums as plain words. Integers apart from floats would get registers
  // of their own.
  static constexpr int kWords = T::kColumns / 2;

  // The element types choose among whole loops, so that they cost no kernels of their own.
  template <class Sums, class Idle>
  __device__ __forceinline__ void sum_any(Sums& sums, Steps steps, Idle between_stages) {
    using enum ptx::MmaType;
    const ptx::MmaType type = params_.mma_type;
    if constexpr (!T::kTransposedWeights) {
      if (type == e4m3_e4m3) return sum<e4m3_e4m3>(sums, steps.count, between_stages);
    }
    if (type == bf16) return sum<bf16>(sums, steps.count, between_stages);
    if constexpr (T::kSource == planning::HopperKernel::matrices) {
      if (type == e4m3_e5m2) return sum<e4m3_e5m2>(sums, steps.count, between_stages);
      if (type == e5m2_e4m3) return sum<e5m2_e4m3>(sums, steps.count, between_stages);
      if (type == e5m2_e5m2) return sum<e5m2_e5m2>(sums, steps.count, between_stages);
      if (type == tf32) return sum<tf32>(sums, steps.count, between_stages);
    }
    if constexpr (T::kMultipliesInt8) {
      if (type == i8) return sum<i8>(sums, steps.count, between_stages);
    }
    sum<f16>(sums, steps.count, between_stages);
  }

  template <ptx::MmaType kType, class Sums, class Idle>
  __device__ __forceinline__ void sum(Sums& sums, int steps, Idle between_stages) {
    // A stage is freed while the next one runs, unless the ring is too short to spare it.
    constexpr bool kOverlap = !T::kStreaming || T::kSlotBytes < 24 * 1024 || T::kGroups == 1;
    ptx::prime(sums);
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const Stage stage = stages_.take();
      ptx::wgmma_fence();
#pragma unroll
      for (int slab = 0; slab < T::kSlabs; ++slab)
        stages_.template multiply<kType>(sums[slab], stage, slab, step > 0);
      ptx::wgmma_commit();
      ptx::wgmma_wait<kOverlap ? 1 : 0>();
      if (!kOverlap || step > 0) stages_.release(kOverlap ? previous : stage.slot);
      previous = stage.slot;
      between_stages();
    }
    ptx::wgmma_wait<0>();
    if (kOverlap) stages_.release(previous);
#pragma unroll
    for (int slab = 0; slab < T::kSlabs; ++slab) ptx::pin(sums[slab]);
  }

  const Params& params_;
  StageReader<T> stages_;
};

}  // namespace lowmm::cuda::hopper
