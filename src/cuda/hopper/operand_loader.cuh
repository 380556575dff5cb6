// The two producer threads that fill the ring of stages, one with tokens and one with weights.
// They are apart so that constant weights can load while the previous kernel is still running.
#pragma once

#include "cuda/hopper/shared.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/tma.cuh"

namespace lowmm::cuda::hopper {

template <class T, bool kWeights>
class OperandLoader {
 public:
  // The CTAs that need the same tile each load a share of its rows for all of them.
  __device__ OperandLoader(const Params& params, const Seat& seat)
      : params_(params),
        feed_(kWeights ? params.weights : params.tokens),
        seat_(seat),
        sharers_(kWeights ? params.scheduler.cluster_m : params.scheduler.cluster_n),
        first_row_(sharers_.quotient(kTileRows) * (kWeights ? seat.m : seat.n)),
        first_(params.scheduler.work(seat, seat.cluster)),
        ring_(params, kStagePairs, params.stages) {
#pragma unroll 1
    for (int i = 0; i < sharers_.value(); ++i) {
      receivers_ |= 1U << params.scheduler.rank(kWeights ? i : seat.m, kWeights ? seat.n : i, seat.part);
    }
  }

  // Starts the way from memory to L2 before the barriers exist and before tokens may be read.
  __device__ __forceinline__ void prefetch() const {
    const Scheduler& scheduler = params_.scheduler;
    // The CTAs along N read the same tokens, so they divide this among them.
    const int begin = kWeights ? 0 : scheduler.cluster_n.quotient(first_.weight / T::kWeights);
    const int stride = kWeights ? 1 : scheduler.tiles_n;
    const int end = min(begin + kPrefetchedStages * stride, T::kStreaming ? seat_.steps.count : burst());
#pragma unroll 1
    for (int step = begin; step < end; step += stride) ptx::prefetch_box(feed_.map, box_at(first_, step));
  }

  __device__ __forceinline__ void run() {
    // The first lap of the ring is prepared while the previous kernel runs, and leaves in a burst.
    ptx::Box box = box_at(first_, 0);
#pragma unroll 1
    for (int step = 0; !kWeights && step < burst(); ++step)
      ptx::barrier_arrive_expecting(ring_.full() + 16 * step, kBytes);
    if (!kWeights || !feed_.constant) ptx::wait_for_previous_grid();
    int step = 0;
#pragma unroll 1
    for (; step < burst(); ++step) {
      if (kWeights) ptx::barrier_arrive_expecting(ring_.full(), kBytes);
      load(box);
    }
    if (!kWeights && !params_.early) ptx::launch_dependents();

    params_.scheduler.for_each(seat_, [&](const Work& work) {
      box = box_at(work, step);
#pragma unroll 1
      for (; step < seat_.steps.count; ++step) {
        ring_.wait_empty();
        ptx::barrier_arrive_expecting(ring_.full(), kBytes);
        load(box);
      }
      step = 0;
    });

    // Other CTAs' consumers arrive on these barriers, so this CTA must outlive their last arrival.
    if (kWeights && params_.scheduler.sharers() > 1) {
#pragma unroll 1
      for (int i = 0; i < params_.stages; ++i, ring_.advance()) ring_.wait_empty();
    }
  }

 private:
  static constexpr int kPrefetchedStages = kWeights ? 2 : 4;  // more would hold up the real loads
  static constexpr int kTileRows = kWeights ? T::kWeights : T::kTokens;
  static constexpr int kBytes = kTileRows * planning::kStageBytes;
  static constexpr int kTileOffset = kWeights == T::kWeightsOnRows ? 0 : T::kRows * planning::kStageBytes;

  __device__ int burst() const { return min(params_.stages, seat_.steps.count); }

  __device__ ptx::Box box_at(const Work& work, int step) const {
    const int stage = seat_.steps.first + step;
    return {stage * feed_.x_step, (kWeights ? work.weight : work.token) + first_row_,
            stage * feed_.z_step + work.batch * feed_.z_batch};
  }

  // Loads a stage, and steps on to the next.
  __device__ __forceinline__ void load(ptx::Box& box) {
    const uint32_t to =
        shared_address(ring_.slot() * T::kStageBytes + kTileOffset + first_row_ * planning::kStageBytes);
    if (sharers_.value() == 1) {
      ptx::load_box(to, feed_.map, box, ring_.full());
    } else {
      ptx::multicast_box(to, feed_.map, box, ring_.full(), static_cast<uint16_t>(receivers_));
    }
    box.x += feed_.x_step;
    box.z += feed_.z_step;
    ring_.advance();
  }

  const Params& params_;
  const Feed& feed_;
  Seat seat_;
  const Divisor& sharers_;
  int first_row_;
  Work first_;
  Ring ring_;
  uint32_t receivers_ = 0;
};

}  // namespace lowmm::cuda::hopper
