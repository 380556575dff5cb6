// One launch of a Hopper kernel, as plain data.
#pragma once

#include <cstdint>

#include "core/portability.hpp"
#include "plan/hopper_kernel.hpp"

namespace lowmm::planning {

inline constexpr int kMaxStages = 24;
inline constexpr int kMaxClusterCtas = 8;
inline constexpr int kMaxStagingBuffers = 4;  // each has a warp that issues its stores
inline constexpr int kStagingBufferBytes = 64 * 64 * 2;
inline constexpr int kUnitBytes = 16 * 8 * 4;  // one warp's FP32 accumulators for 8 columns
inline constexpr int kFewColumns = 16;         // up to here split_k_epilogue is quicker even without split-K
inline constexpr int kBarrierBytes = (kMaxStages + 4) * 16;

inline constexpr int kMaxHopperGroups = 2048;
inline constexpr int kGroupBytes = 12;

// The CTAs that need the same rows each multicast a share of them, in whole swizzle atoms of 8. Where those
// do not come out even, the shares are fewer than the CTAs.
constexpr int share_of(int rows, int ctas) {
  while (rows % (8 * ctas) != 0) --ctas;
  return rows / ctas;
}

// Offsets into a CTA's shared memory. The ring of stages starts at 0.
struct SharedLayout {
  int quantized_weights = 0;  // their slots follow the tokens'; other weights share a slot with them
  int scratch = 0;
  int epilogue = 0;  // staging buffers or split-K partials; 0 where they reuse the ring
  int block_scales = 0;
  int epilogue_scales = 0;
  int work = 0;
  int groups = 0;
  int barriers = 0;
  int bytes = 0;
};

// After mx_to_rowwise, its flags decide on the device which of a schedule's launches do any work.
enum class LaunchCondition : uint8_t { always, if_rowwise, unless_rowwise };

struct HopperLaunch {
  const HopperKernel* kernel = nullptr;  // one of hopper_kernels()

  // A cluster is cluster_m x cluster_n tiles, which multicast their loads, times split_k ranges of K.
  int cluster_m = 1;
  int cluster_n = 1;
  int split_k = 1;
  int clusters = 1;  // in the grid; each takes tiles until none is left
  // Idle clusters only fill the grid up to a CTA on each SM. Under PDL the next kernel's CTAs take whatever
  // places are free, and would otherwise come to share some SMs while others idle.
  int idle_clusters = 0;

  int num_groups = 0;  // of a grouped call, whose table is in shared memory
  int stages = 2;
  int atom_bytes = 16 * kStageBytes;  // of 16 rows of weights in a stage
  int staging = 1;                    // buffers for each consumer warpgroup
  int raster_group = 1;               // clusters' tiles along M that are finished together, for the L2's sake
  // Between the weights' stages of the first lap. Loads that come faster than memory can serve them only
  // lengthen its queues, in which the norm or quantizer before the GEMM then waits.
  int pace_cycles = 0;

  bool block_scales = false;  // shared memory has room for block scales
  bool tma_store = false;
  bool split_k_epilogue = false;  // it has one buffer, so a cluster takes one tile
  bool pdl_early = true;     // PDL: the next kernel may start at once, not only after the previous one ends
  bool reuse_ring = false;   // the epilogue uses the ring's memory, so a CTA takes one tile
  bool converted = false;    // it reads what the launch before it wrote
  bool upcasts = false;      // it upcasts 4-bit tokens to BF16 itself, all at once and for one tile
  bool gathers = false;      // its loader finds each row of A by an index
  bool evict_first = false;  // the weights pass through L2 without displacing the model's code and tokens
  LaunchCondition condition = LaunchCondition::always;

  friend bool operator==(const HopperLaunch&, const HopperLaunch&) = default;

  constexpr const HopperKernel& config() const { return *kernel; }
  constexpr int cluster_ctas() const { return cluster_m * cluster_n * split_k; }
  constexpr int parts() const { return split_k * config().k_slices; }  // split-K partials of each output
  constexpr int token_share() const { return share_of(config().block_m, cluster_n); }
  constexpr int weight_share() const { return share_of(config().block_n, cluster_m); }
  constexpr int weight_bytes() const { return config().block_n / 16 * atom_bytes; }
  constexpr int stage_bytes() const { return config().token_bytes() + weight_bytes(); }
  constexpr int64_t tiles_along_m(int64_t m) const { return ceil_div(m, config().block_m * cluster_m); }
  constexpr int64_t tiles_along_n(int64_t n) const { return ceil_div(n, config().block_n * cluster_n); }

  constexpr int epilogue_bytes() const {
    if (!split_k_epilogue) return config().warpgroups() * staging * kStagingBufferBytes;
    const int units = config().rows() / 16 * (config().columns() / 8);
    return round_up(units, (config().ending == HopperKernel::gated ? 2 : 1) * split_k) * config().k_slices *
           kUnitBytes;
  }

  constexpr SharedLayout shared_layout() const {
    const HopperKernel& tile = config();
    SharedLayout layout;
    layout.scratch = round_up(stages * stage_bytes(), 1024);
    const int ring = layout.scratch + tile.scratch_bytes();
    layout.quantized_weights = stages * tile.token_bytes();
    layout.epilogue = reuse_ring ? 0 : ring;
    const int epilogue_end = layout.epilogue + epilogue_bytes();
    layout.block_scales = epilogue_end > ring ? epilogue_end : ring;
    layout.epilogue_scales = layout.block_scales + (block_scales ? 4 * tile.scale_plane_bytes() : 0);
    layout.work = layout.epilogue_scales + 4 * (tile.block_m + 2 * tile.block_n);
    layout.barriers = layout.work + 16;
    layout.groups = layout.barriers + kBarrierBytes;
    layout.bytes = layout.groups + (num_groups > 0 ? (num_groups + 1) * kGroupBytes : 0);
    return layout;
  }
};

}  // namespace lowmm::planning
