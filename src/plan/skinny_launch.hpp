// One launch of a skinny kernel, as plain data. cuda/skinny/kernel.cuh describes the kernel.
#pragma once

#include <cstdint>

#include "core/portability.hpp"
#include "lowmm/view.hpp"

namespace lowmm::planning {

// The main loop, by the weights' format. The INT4 loops take groups of 64 and 128, unless named for 32.
enum class SkinnyLoop : uint8_t { int4, int4_g32, int4z, int4z_g32, mxfp4, nvfp4, e4m3, int8, half };

struct SkinnyLaunch {
  static constexpr int kTileRows = 16;
  static constexpr int kBlockDepth = 128;  // the unit of K in the panel
  static constexpr int kMostTokens = 16;
  static constexpr int kStatisticsBytes = 32 * 8 + kMostTokens * 4;

  SkinnyLoop loop = SkinnyLoop::int4;
  DType mma_type = DType::bf16;  // or FP16, which also holds FP8 tokens
  int block_m = 8;               // or 16

  int tokens = 1;
  int ctas = 1;
  int row_groups = 1;  // the working warps are row_groups x k_slices
  int k_slices = 1;
  int passes = 1;        // of the CTA with the most tiles
  int slot_bytes = 0;    // of one tile for one step of K
  int panel_blocks = 1;  // that are in shared memory at a time
  int prefetch = 0;      // steps that a warp asks of L2 beyond its ring, before its tokens are there
  int shared_bytes = 0;

  friend bool operator==(const SkinnyLaunch&, const SkinnyLaunch&) = default;

  static constexpr bool reads_atoms(SkinnyLoop loop) { return loop <= SkinnyLoop::nvfp4; }
  static constexpr int ring_depth(SkinnyLoop loop) { return reads_atoms(loop) ? 3 : 2; }
  static constexpr int step_depth(SkinnyLoop loop) { return loop == SkinnyLoop::half ? 64 : 128; }
  // With 16 tokens a warp takes two tiles, which halves its reads of the panel.
  static constexpr int warp_tiles(int block_m) { return block_m / 8; }
  static constexpr int warps(int block_m) { return 16 / warp_tiles(block_m); }
  static constexpr int partial_pitch(int block_m) { return 4 * (warp_tiles(block_m) * kTileRows + 4); }

  constexpr int pass_tiles() const { return row_groups * warp_tiles(block_m); }

  // Shared memory holds the warps' rings, their partials, the panel, its scales and the tokens' statistics.
  // With one pass a warp's partials reuse its ring.
  constexpr int ring_bytes() const { return ring_depth(loop) * warp_tiles(block_m) * slot_bytes; }
  constexpr int partial_bytes() const { return passes > 1 ? tokens * partial_pitch(block_m) : ring_bytes(); }
  constexpr int partials_at() const { return passes > 1 ? row_groups * k_slices * ring_bytes() : 0; }
  constexpr int panel_at() const { return partials_at() + row_groups * k_slices * partial_bytes(); }
  constexpr int panel_pitch() const { return panel_blocks * kBlockDepth * 2 + 16; }  // no bank conflicts
  constexpr int panel_scales_at() const { return panel_at() + tokens * panel_pitch(); }
  constexpr int panel_scale_bytes() const {
    return loop == SkinnyLoop::e4m3 ? 4 * block_m : 0;
  }  // of a block
  constexpr int statistics_at() const { return panel_scales_at() + panel_blocks * panel_scale_bytes(); }
  constexpr int used_bytes() const { return statistics_at() + kStatisticsBytes; }
};

}  // namespace lowmm::planning
