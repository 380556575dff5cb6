// The two producer threads that fill the ring of stages, one with tokens and one with weights.
// They are apart so that constant weights can load while the previous kernel is still running.
#pragma once

#include "cuda/hopper/shared.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/tma.cuh"

namespace lowmm::cuda::hopper {

template <class T, bool kWeights>
__device__ __forceinline__ void load_operand(const Params& params, const Seat& seat) {
  constexpr int kTileRows = kWeights ? T::kWeights : T::kTokens;
  constexpr int kTileOffset = kWeights == T::kWeightsOnRows ? 0 : T::kRows * planning::kStageBytes;
  const Scheduler& scheduler = params.scheduler;
  const Feed& feed = kWeights ? params.weights : params.tokens;

  // The CTAs that need the same tile each load a share of its rows for all of them.
  const Divisor& sharers = kWeights ? scheduler.cluster_m : scheduler.cluster_n;
  const int first_row = sharers.quotient(kTileRows) * (kWeights ? seat.m : seat.n);
  uint32_t receivers = 0;
  for (int i = 0; i < sharers.value(); ++i) {
    receivers |=
        1U << (kWeights ? scheduler.rank(i, seat.n, seat.part) : scheduler.rank(seat.m, i, seat.part));
  }
  const uint64_t policy = ptx::l2_policy(feed.l2_policy);
  const auto box = [&](const Work& work, int step) {
    const int stage = work.first_step + step;
    return ptx::Box{stage * feed.x_step, (kWeights ? work.weight : work.token) + first_row,
                    stage * feed.z_step + work.batch * feed.z_batch};
  };

  if (!kWeights && T::kResidents > 1 && (params.hints & 4) == 0) {
    // Tokens may not be read yet, but the CTAs along N can bring them into L2 between them.
    const Work work = scheduler.work(seat, seat.cluster);
    const int along_n = scheduler.cluster_n.quotient(work.weight / T::kWeights);
    for (int step = along_n; step < work.steps; step += scheduler.tiles_n) {
      ptx::prefetch_box(feed.map, box(work, step), policy);
    }
  }
  if (!kWeights || !feed.constant) ptx::wait_for_previous_grid();
  if (!kWeights && (params.hints & 16) != 0) ptx::launch_dependents();

  Ring ring(params, kStagePairs, params.stages);
  scheduler.for_each(seat, [&](const Work& work) {
    int prefetched = params.stages;
    for (int step = 0; step < work.steps; ++step, ring.advance()) {
      if (kWeights && step >= params.stages && (step == params.stages || (params.hints & 32) == 0)) {
        for (const int end = min(step + feed.prefetch, work.steps); feed.prefetch > 0 && prefetched < end;
             ++prefetched) {
          ptx::prefetch_box(feed.map, box(work, prefetched), policy);
        }
      }
      ring.wait_empty();
      ptx::barrier_arrive_expecting(ring.full(), kTileRows * planning::kStageBytes);
      const uint32_t to =
          shared_address(ring.slot() * T::kStageBytes + kTileOffset + first_row * planning::kStageBytes);
      if (sharers.value() == 1) {
        ptx::load_box(to, feed.map, box(work, step), ring.full(), policy);
      } else {
        ptx::multicast_box(to, feed.map, box(work, step), ring.full(), static_cast<uint16_t>(receivers),
                           policy);
      }
    }
  });

  // Other CTAs' consumers arrive on these barriers, so this CTA must outlive their last arrival.
  if (kWeights && scheduler.sharers() > 1) {
    for (int i = 0; i < params.stages; ++i, ring.advance()) ring.wait_empty();
  }
}

}  // namespace lowmm::cuda::hopper
