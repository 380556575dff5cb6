// The main loop that accumulates in the tensor core. INT8 accumulators are integers, in the bits of floats.
#include "cuda/hopper/family.cuh"
#include "cuda/hopper/loops/stages.cuh"
#include "plan/kernels/direct.hpp"

namespace lowmm::cuda::hopper {

template <class T>
class DirectLoop {
 public:
  __device__ DirectLoop(const Params& params, const CtaCoord& cta, const Consumer& self)
      : params_(params), stages_(params, cta, self) {}

  template <class Idle>
  __device__ __forceinline__ void run(typename T::Acc& acc, Steps steps, Idle between_stages) {
    if constexpr (!T::kMultipliesInt8) return sum_any(acc, steps, between_stages);
    int words[T::kMmaTiles][kWords];
    sum_any(words, steps, between_stages);
#pragma unroll
    for (int i = 0; i < T::kMmaTiles * kWords; ++i)
      acc[i / kWords][i % kWords] = __int_as_float(words[i / kWords][i % kWords]);
  }

  // Frees the stages unread, for a warpgroup whose rows are all past the end of their group.
  __device__ __forceinline__ void skip(Steps steps) {
#pragma unroll 1
    for (int step = 0; step < steps.count; ++step) stages_.release(stages_.take().slot);
  }

 private:
  // In a kernel with an INT8 loop, all loops accumulate in plain words. Integer accumulators apart from float
  // ones would get registers of their own.
  static constexpr int kWords = T::kColumns / 2;

  // The element types choose among whole loops, so that they cost no kernels of their own.
  template <class Acc, class Idle>
  __device__ __forceinline__ void sum_any(Acc& acc, Steps steps, Idle between_stages) {
    using enum ptx::MmaType;
    const ptx::MmaType type = params_.mma_type;
    if constexpr (!T::kTransposedWeights) {
      if (type == e4m3_e4m3) return sum<e4m3_e4m3>(acc, steps.count, between_stages);
    }
    if (type == bf16) return sum<bf16>(acc, steps.count, between_stages);
    if constexpr (T::kSource == planning::HopperKernel::matrices) {
      if (type == e4m3_e5m2) return sum<e4m3_e5m2>(acc, steps.count, between_stages);
      if (type == e5m2_e4m3) return sum<e5m2_e4m3>(acc, steps.count, between_stages);
      if (type == e5m2_e5m2) return sum<e5m2_e5m2>(acc, steps.count, between_stages);
    }
    if constexpr (!T::kTransposedWeights) {
      if (type == tf32) return sum<tf32>(acc, steps.count, between_stages);
    }
    if constexpr (T::kMultipliesInt8) {
      if (type == i8) return sum<i8>(acc, steps.count, between_stages);
    }
    sum<f16>(acc, steps.count, between_stages);
  }

  template <ptx::MmaType kType, class Acc, class Idle>
  __device__ __forceinline__ void sum(Acc& acc, int steps, Idle between_stages) {
    // A stage is freed while the next one runs, unless the ring is too short to spare it.
    constexpr bool kOverlap = !T::kStreaming || T::kSlotBytes < 24 * 1024 || T::kWarpgroups == 1;
    ptx::prime(acc);
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const Stage stage = stages_.take();
      stages_.template start<kType, T::kMmaTiles>(acc, stage, 0, step > 0);
      ptx::wgmma_wait<kOverlap ? 1 : 0>();
      if (!kOverlap || step > 0) stages_.release(kOverlap ? previous : stage.slot);
      previous = stage.slot;
      between_stages();
    }
    ptx::wgmma_wait<0>();
    if (kOverlap) stages_.release(previous);
#pragma unroll
    for (int mma = 0; mma < T::kMmaTiles; ++mma) ptx::pin(acc[mma]);
  }

  const Params& params_;
  StageReader<T> stages_;
};

struct Direct {
  static constexpr auto kKernels = planning::kernels::kDirect;
  template <class T>
  using Loop = DirectLoop<T>;
};
const Instantiation<Direct> kInstantiation;

}  // namespace lowmm::cuda::hopper
