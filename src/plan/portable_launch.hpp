// The portable GPU kernel's tiles and launches, as data.
#pragma once

#include <array>

#include "core/portability.hpp"

namespace lowmm::planning {

// Always swap-AB: the weights are the MMA's 16-row operand, and the tokens (the rows of A) its 8-row one.
struct PortableTile {
  int block_m;
  int block_n;
  int depth;  // elements of K in a stage; half as many under an arithmetic of 32-bit operands
  int stages;
  int token_warps;
  int weight_warps;
  int ctas_per_sm;     // on one SM, as far as registers go
  bool atoms = false;  // it dequantizes packed 4-bit weights in registers, and takes no others

  LOWMM_HD constexpr int threads() const { return 32 * token_warps * weight_warps; }
};

// For any pair of formats, some fit the 99 KiB of shared memory that a CTA gets on the smallest GPUs.
inline constexpr std::array kPortableTiles{
    PortableTile{.block_m = 128,
                 .block_n = 128,
                 .depth = 64,
                 .stages = 3,
                 .token_warps = 2,
                 .weight_warps = 4,
                 .ctas_per_sm = 1},
    PortableTile{.block_m = 64,
                 .block_n = 64,
                 .depth = 64,
                 .stages = 4,
                 .token_warps = 2,
                 .weight_warps = 2,
                 .ctas_per_sm = 3},
    PortableTile{.block_m = 16,
                 .block_n = 64,
                 .depth = 128,
                 .stages = 4,
                 .token_warps = 1,
                 .weight_warps = 4,
                 .ctas_per_sm = 4},
    PortableTile{.block_m = 64,
                 .block_n = 128,
                 .depth = 128,
                 .stages = 3,
                 .token_warps = 1,
                 .weight_warps = 4,
                 .ctas_per_sm = 2,
                 .atoms = true},
    PortableTile{.block_m = 16,
                 .block_n = 128,
                 .depth = 128,
                 .stages = 4,
                 .token_warps = 1,
                 .weight_warps = 4,
                 .ctas_per_sm = 4,
                 .atoms = true},
};

// Split-K ranges start at multiples of this, which no block of scales crosses.
inline constexpr int kPortableBlockK = 128;
inline constexpr int kPortableMaxSplitK = 16;

// The tiles for which the kernel has a loader of a convolution's windows.
constexpr bool loads_windows(const PortableTile& tile) { return !tile.atoms && tile.block_m >= 64; }

struct PortableLaunch {
  int tile = 0;  // in kPortableTiles, and past its end in kTypedTiles
  int split_k = 1;
  int group_ctas = 0;  // for groups of rows: persistent CTAs, which find their tiles in the group table

  friend bool operator==(const PortableLaunch&, const PortableLaunch&) = default;
};

// Sums the FP32 partials that a split-K launch left in the workspace, in a fixed order.
struct ReduceLaunch {
  int split_k = 1;

  friend bool operator==(const ReduceLaunch&, const ReduceLaunch&) = default;
};

// The kernel that reads its GEMMs from the workspace: the members of a list, or one whose K is grouped.
struct PortableListLaunch {
  static constexpr int kTile = 1;  // in kPortableTiles
  static constexpr int kEntryBytes = 1024;

  friend bool operator==(const PortableListLaunch&, const PortableListLaunch&) = default;
};

}  // namespace lowmm::planning
