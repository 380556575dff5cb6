// One launch of a skinny kernel, as plain data. cuda/skinny/kernel.cuh describes the kernel.
#pragma once

#include <cstdint>

#include "core/portability.hpp"
#include "lowmm/view.hpp"

namespace lowmm::planning {

// The main loop, by the weights' format. The INT4 loops for groups of 32 also take those of 64.
enum class SkinnyLoop : uint8_t { int4, int4_g32, int4z, int4z_g32, mxfp4, nvfp4, e4m3, int8, half };

struct SkinnyLaunch {
  static constexpr int kMostTokens = 8;
  static constexpr int kWarps = 16;
  static constexpr int kTileRows = 16;
  static constexpr int kBlockDepth = 128;  // the unit of K in the panel
  // A deeper ring is slower: its first loads hold up the previous kernel's loads of its tokens.
  static constexpr int kRingDepth = 2;
  static constexpr int kLineBytes = 128;  // cp.async is slow to targets that are aligned to less
  static constexpr int kPartialPitch = 4 * (kTileRows + 4);

  SkinnyLoop loop = SkinnyLoop::int4;
  DType mma_type = DType::bf16;  // or FP16, which also holds FP8 tokens

  int tokens = 1;
  int ctas = 1;
  int pass_tiles = 1;  // the working warps are pass_tiles x k_slices
  int k_slices = 1;
  int passes = 1;        // of the CTA with the most tiles
  int slot_bytes = 0;    // of one tile for one step of K
  int panel_blocks = 1;  // that are in shared memory at a time
  int shared_bytes = 0;
  bool evict_first = false;  // as in HopperLaunch

  friend bool operator==(const SkinnyLaunch&, const SkinnyLaunch&) = default;

  static constexpr bool reads_atoms(SkinnyLoop loop) { return loop <= SkinnyLoop::nvfp4; }
  static constexpr int step_depth(SkinnyLoop loop) { return loop == SkinnyLoop::half ? 64 : 128; }

  // Shared memory holds the warps' rings, their partials, the panel, its scales, the tokens' statistics, and
  // what the epilogue keeps. With one pass a warp's partials reuse its ring.
  constexpr int slot_pitch() const { return round_up(slot_bytes, kLineBytes); }
  constexpr int ring_bytes() const { return kRingDepth * slot_pitch(); }
  constexpr int partial_bytes() const { return passes > 1 ? tokens * kPartialPitch : ring_bytes(); }
  constexpr int partials_at() const { return passes > 1 ? pass_tiles * k_slices * ring_bytes() : 0; }
  constexpr int panel_at() const {
    return round_up(partials_at() + pass_tiles * k_slices * partial_bytes(), kLineBytes);
  }
  constexpr int panel_pitch() const { return panel_blocks * kBlockDepth * 2; }
  constexpr int panel_scales_at() const { return panel_at() + tokens * panel_pitch(); }
  constexpr int panel_scale_bytes() const {
    return loop == SkinnyLoop::e4m3 ? 4 * kMostTokens : 0;
  }  // of a block
  constexpr int statistics_at() const { return panel_scales_at() + panel_blocks * panel_scale_bytes(); }
  constexpr int kept_at() const { return statistics_at() + 2 * kWarps * 8 + 4 * kMostTokens; }
  constexpr int used_bytes() const { return kept_at() + 4 * 32 * kWarps + 16 * pass_tiles * kTileRows; }
};

}  // namespace lowmm::planning
