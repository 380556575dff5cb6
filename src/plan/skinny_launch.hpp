// One launch of a skinny kernel, as plain data. cuda/skinny/kernel.cuh describes the kernel.
#pragma once

#include <cstdint>

#include "core/portability.hpp"
#include "lowmm/view.hpp"

namespace lowmm::planning {

// The main loop, by the weights' format. The INT4 loops for groups of 32 also take those of 64.
enum class SkinnyLoop : uint8_t { int4, int4_g32, int4z, int4z_g32, mxfp4, nvfp4, e4m3, int8, half };

// Byte offsets in shared memory. It holds the warps' rings, their partials, the panel, its scales, the
// tokens' statistics, and what the kernel keeps.
struct SkinnyLayout {
  int ring_bytes;
  int partials;
  int partial_bytes;
  int panel;
  int panel_pitch;
  int panel_scales;
  int statistics;
  int kept;
};

struct SkinnyLaunch {
  static constexpr int kMostTokens = 8;      // the columns of an MMA
  static constexpr int kMostPanelRows = 16;  // a combine holds a row for each of a token's experts
  static constexpr int kWarps = 16;
  static constexpr int kTileRows = 16;
  static constexpr int kBlockDepth = 128;  // the unit of K in the panel
  // A deeper ring is slower: its first loads hold up the previous kernel's loads of its tokens.
  static constexpr int kRingDepth = 2;
  static constexpr int kLineBytes = 128;  // cp.async is slow to targets that are aligned to less
  static constexpr int kPartialPitch = 4 * (kTileRows + 4);

  SkinnyLoop loop = SkinnyLoop::int4;
  DType mma_type = DType::bf16;  // or FP16, which also holds FP8 tokens
  bool group_scales = false;     // the tokens have a scale for each block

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

  static constexpr SkinnyLayout layout_of(int ring_bytes, int partials, int partial_bytes, int partials_end,
                                          int tokens, int panel_blocks, bool group_scales) {
    const int panel = round_up(partials_end, kLineBytes);
    const int pitch = panel_blocks * kBlockDepth * 2;
    const int scales = panel + tokens * pitch;
    const int statistics = scales + (group_scales ? panel_blocks * 4 * kMostPanelRows : 0);
    return {ring_bytes, partials, partial_bytes, panel,
            pitch,      scales,   statistics,    statistics + 2 * kWarps * 8 + 4 * kMostPanelRows};
  }

  constexpr int slot_pitch() const { return round_up(slot_bytes, kLineBytes); }

  // With one pass a warp's partials reuse its ring.
  constexpr SkinnyLayout layout() const {
    const int warps = pass_tiles * k_slices;
    const int ring = kRingDepth * slot_pitch();
    const int partials = passes > 1 ? warps * ring : 0;
    const int partial = passes > 1 ? tokens * kPartialPitch : ring;
    return layout_of(ring, partials, partial, partials + warps * partial, tokens, panel_blocks, group_scales);
  }
  constexpr int used_bytes() const { return layout().kept + 4 * 32 * kWarps + 16 * pass_tiles * kTileRows; }
};

}  // namespace lowmm::planning
