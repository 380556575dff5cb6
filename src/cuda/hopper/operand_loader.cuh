// The two producer threads that fill the ring of stages by TMA, one with tokens and one with weights. They
// are separate so that, under PDL, constant weights can load while the previous kernel is still running.
#pragma once

#include <type_traits>

#include "cuda/hopper/cursors.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/stopwatch.cuh"
#include "cuda/ptx/tma.cuh"

namespace lowmm::cuda::hopper {

template <class T, bool kWeights>
class OperandLoader {
 public:
  __device__ OperandLoader(const Params& params, const CtaCoord& cta)
      : params_(params),
        operand_(kWeights ? params.weights : params.tokens),
        cta_(cta),
        list_(params, cta),
        sharers_(kWeights ? params.scheduler.cluster_m : params.scheduler.cluster_n),
        first_row_(operand_.share * (kWeights ? cta.m : cta.n)),
        ring_(params, kStagePairs, params.stages),
        receivers_(operand_.receivers
                   << params.scheduler.rank(kWeights ? 0 : cta.m, kWeights ? cta.n : 0, cta.part)) {
    if (list_.known_at_once()) aim_at(params.scheduler.work(cta, cta.cluster));
  }

  // Prefetches the first stages into L2, before the mbarriers exist and before tokens may be read.
  __device__ __forceinline__ void prefetch() const {
    if (!list_.known_at_once() || way_ == Way::none) return;
    const Scheduler& scheduler = params_.scheduler;
    // The CTAs along N read the same tokens, so they divide the prefetch among them.
    const int begin = kWeights ? 0 : scheduler.cluster_n.quotient(work_.weight / T::kBlockN);
    const int stride = kWeights ? 1 : scheduler.tiles_n;
    const int end =
        min(begin + kPrefetchedStages * stride, T::kStreaming ? cta_.steps.count : burst(cta_.steps));
#pragma unroll 1
    for (int step = begin; step < end; step += stride) {
      cursor_at(step).boxes(params_, share(),
                            [&](const auto& box, int /*offset*/) { ptx::prefetch_box(*map_, box); });
    }
  }

  __device__ __forceinline__ void run() {
    if (!list_.known_at_once()) {
      if (cta_.cluster >= list_.count()) return;
      aim_at(list_.work(cta_.cluster));
    }
    // The first lap of the ring is prepared while the previous kernel runs.
    Cursor cursor = cursor_at(0);
    const int lap = burst(list_.steps(cta_.cluster));
#pragma unroll 1
    for (int step = 0; !kWeights && step < lap; ++step)
      ptx::barrier_arrive_expecting(ring_.full() + 16 * step, bytes());
    if (!kWeights || !operand_.constant) ptx::wait_for_previous_grid();
    int step = 0;
    const ptx::Stopwatch stopwatch;
#pragma unroll 1
    for (; step < lap; ++step) {
      if (kWeights && T::kStreaming && params_.pace_cycles > 0)
        stopwatch.sleep_until((step + 1) * params_.pace_cycles);
      if (kWeights) ptx::barrier_arrive_expecting(ring_.full(), bytes());
      load(cursor);
    }
    if (!kWeights && !params_.pdl_early) ptx::launch_dependents();

    list_.for_each([&](int tile) {
      if (step == 0) {
        aim_at(list_.work(tile));
        cursor = cursor_at(0);
      }
      const int end = list_.steps(tile).count;
#pragma unroll 1
      for (; step < end; ++step) {
        ring_.wait_empty();
        if constexpr (T::kLoadsFromRing && (kWeights || !T::kDequantizes || T::kMayUseMmaSync))
          ptx::fence_async_proxy();
        ptx::barrier_arrive_expecting(ring_.full(), bytes());
        load(cursor);
      }
      step = 0;
    });

    // Other CTAs' consumers arrive on these mbarriers, so this CTA must outlive their last arrival.
    if (kWeights && params_.scheduler.sharers() > 1) {
#pragma unroll 1
      for (int i = 0; i < params_.stages; ++i, ring_.advance()) ring_.wait_empty();
    }
  }

 private:
  using Cursor = CursorOf<T, kWeights>;

  enum class Way : uint8_t { alone, multicast, none };  // none: the share lies past the edge or the tile

  static constexpr int kPrefetchedStages = kWeights ? 2 : 4;  // more would hold up the real loads
  static constexpr int kTileRows = kWeights ? T::kBlockN : T::kBlockM;
  static constexpr bool kDequantized = kWeights && T::kDequantizes;

  static constexpr bool kKnowsEdge =
      T::kGated || T::kHalo || std::is_same_v<Cursor, MatrixCursor<T, kWeights>>;

  // The mbarrier's transaction bytes for a stage: the loads of all the CTAs that multicast this operand.
  __device__ int bytes() const {
    return rows_ * (kDequantized ? params_.atoms.bytes >> 4
                                 : (kWeights ? 1 : T::kTokenBoxes) * planning::kStageBytes);
  }

  __device__ Way full_way() const { return sharers_.value() == 1 ? Way::alone : Way::multicast; }
  __device__ int tile_row() const { return kWeights ? work_.weight : work_.token; }

  __device__ __forceinline__ void aim_at(const Work& work) {
    work_ = work;
    if constexpr (kKnowsEdge) {
      rows_ = min(max(operand_.rows - tile_row(), 0), kTileRows);
      way_ = rows_ > first_row_ ? full_way() : Way::none;
      map_ = rows_ - first_row_ < share() && operand_.rows > share() ? &operand_.edge_map : &operand_.map;
    }
  }

  __device__ int share() const { return operand_.share; }

  // The offset in shared memory of this CTA's share of the current slot.
  __device__ int slot_offset() const {
    if (kDequantized)
      return params_.shared.quantized_weights + ring_.slot() * params_.weight_bytes +
             first_row_ / 16 * params_.atoms.bytes;
    return ring_.slot() * T::kSlotBytes + (kWeights == T::kSwapAB ? 0 : T::kColumnsAt) +
           first_row_ * Cursor::row_bytes(params_);
  }

  __device__ int burst(Steps steps) const { return min(params_.stages, steps.count); }

  __device__ Cursor cursor_at(int step) const {
    return {params_, work_, tile_row() + first_row_, cta_.steps.first + step};
  }

  // Loads a stage, and steps on to the next.
  __device__ __forceinline__ void load(Cursor& cursor) {
    const uint32_t to = shared_address(slot_offset());
    if (way_ == Way::alone) {
      cursor.boxes(params_, share(), [&](const auto& box, int offset) {
        if constexpr (kWeights && T::kSource == planning::HopperKernel::matrices) {
          if (operand_.evict_first) return ptx::load_box_evict_first(to + offset, *map_, box, ring_.full());
        }
        ptx::load_box(to + offset, *map_, box, ring_.full());
      });
    } else if (way_ == Way::multicast) {
      cursor.boxes(params_, share(), [&](const auto& box, int offset) {
        ptx::multicast_box(to + offset, *map_, box, ring_.full(), static_cast<uint16_t>(receivers_));
      });
    }
    ring_.advance();
  }

  const Params& params_;
  const TmaOperand& operand_;
  const CtaCoord& cta_;
  WorkList<T> list_;
  const SmallDivisor& sharers_;
  int first_row_;
  Work work_{};
  int rows_ = kTileRows;  // of the current tile, up to the matrix's edge
  Way way_ = full_way();
  const CUtensorMap* map_ = &operand_.map;
  Ring ring_;
  uint32_t receivers_;
};

}  // namespace lowmm::cuda::hopper
