// A warp's own ring of weights in the expert kernel. It runs ahead through the CTA's passes.
#pragma once

#include "cuda/skinny/batches.cuh"
#include "cuda/skinny/weight_ring.cuh"

namespace lowmm::cuda::skinny {

template <class T>
class ExpertRing {
 public:
  __device__ ExpertRing(const ExpertParams& params, int warp)
      : params_(params),
        weights_(params.layer.weights),
        warp_(warp),
        pass_(params),
        slot_(warp * params.ring_bytes) {}

  __device__ __forceinline__ void start() {
#pragma unroll 1
    for (int i = 0; i < params_.ring_depth; ++i) refill();
  }

  // The offset of the next step's slot, once it is there.
  __device__ __forceinline__ int take() const {
    static_assert(planning::ExpertLaunch::kMostRingDepth == 4);
    if (params_.ring_depth == 2) ptx::wait_for_copies<1>();
    if (params_.ring_depth == 3) ptx::wait_for_copies<2>();
    ptx::wait_for_copies<3>();
    __syncwarp();
    return slot_;
  }

  // Once the warp has read the slot that it took.
  __device__ __forceinline__ void refill() {
    __syncwarp();
    if (__builtin_expect(steps_left_ <= 0, 0)) find_job();
    if (steps_left_ > 0) {
      copy_tile<T>(weights_, slot_, from_, scale_);
      from_ += k_slices_ * weights_.step_stride;
      if (T::kBlockScales) scale_ += k_slices_ * weights_.block_scales.column_stride;
      steps_left_ -= k_slices_;
    }
    ptx::commit_copies();
    slot_ += weights_.slot_pitch;
    if (slot_ == (warp_ + 1) * params_.ring_bytes) slot_ -= params_.ring_bytes;
  }

 private:
  __device__ __forceinline__ void find_job() {
#pragma unroll 1
    while (steps_left_ <= 0 && pass_.exists()) {
      const Job job = pass_.job(warp_);
      if (pass_.works(job)) {
        const int expert = pass_.expert(params_, job);
        const int tile = pass_.tile(params_, job);
        from_ = weights_.data + expert * params_.expert_stride + tile * weights_.unit_stride +
                job.k_slice * weights_.step_stride + own_bytes<T>(weights_);
        if (T::kBlockScales)
          scale_ = block_scale_of(weights_, expert, tile * kTileRows + lane() % kTileRows, job.k_slice);
        k_slices_ = job.k_slices;
        steps_left_ = weights_.steps - job.k_slice;
      }
      pass_.advance(job);
    }
  }

  const ExpertParams& params_;
  const Weights& weights_;
  int warp_;
  Pass pass_;  // the one after the current job's
  int slot_;

  // Of the next load.
  int k_slices_ = 0;
  int steps_left_ = 0;  // to the end of K, of all the slices
  const std::byte* from_ = nullptr;
  const float* scale_ = nullptr;
};

}  // namespace lowmm::cuda::skinny
