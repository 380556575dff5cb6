// One launch of the skinny kernel for experts, as plain data. cuda/skinny/experts.cuh describes the kernel.
#pragma once

#include <algorithm>

#include "plan/skinny_launch.hpp"

namespace lowmm::planning {

// A warp routes a token in runs of this many experts, with a logit and a rank for each in shared memory.
inline constexpr int kRouterRun = 128;
constexpr int router_bytes(int experts) { return 8 * round_up(experts, kRouterRun); }

struct ExpertLaunch {
  static constexpr int kMostChoices = 2048;
  static constexpr int kMostExperts = 1024;
  static constexpr int kMostRingDepth = 4;
  static constexpr int kBatchBytes = 16 + 12 * SkinnyLaunch::kMostPanelRows;

  SkinnyLoop loop = SkinnyLoop::int4;
  DType mma_type = DType::bf16;
  bool group_scales = false;  // as in SkinnyLaunch
  bool combined = false;      // the layer has no launch for its combine
  bool combines = false;      // and this is its down GEMM

  int rows = 1;  // the most in a batch
  int ctas = 1;
  int ring_depth = 2;
  int slot_bytes = 0;
  int panel_blocks = 1;
  int scratch_bytes = 0;  // for routing and sorting, before the rings start
  int batches = 0;        // the most that a CTA lists
  int shared_bytes = 0;

  friend bool operator==(const ExpertLaunch&, const ExpertLaunch&) = default;

  // Where it combines, each warp has one row of the batch.
  constexpr int warp_rows() const { return combines ? 1 : rows; }
  constexpr int slot_pitch() const { return round_up(slot_bytes, SkinnyLaunch::kLineBytes); }

  constexpr SkinnyLayout layout() const {
    const int ring = ring_depth * slot_pitch();
    const int partial = warp_rows() * SkinnyLaunch::kPartialPitch;
    const int partials = SkinnyLaunch::kWarps * ring;
    SkinnyLayout result = SkinnyLaunch::layout_of(
        ring, partials, partial, partials + SkinnyLaunch::kWarps * partial, rows, panel_blocks, group_scales);
    result.kept = round_up(std::max(result.kept, scratch_bytes), 16);  // the batches
    return result;
  }
  constexpr int used_bytes() const { return layout().kept + (batches + 1) * kBatchBytes; }
};

}  // namespace lowmm::planning
