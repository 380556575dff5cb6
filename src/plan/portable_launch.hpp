// The portable GPU kernel's tiles and launches, as data.
#pragma once

#include <array>

#include "core/portability.hpp"

namespace lowmm::planning {

// Weights always take the 16-row side of the MMA and tokens (the rows of A) its 8-row side.
struct PortableTile {
  int tokens;
  int weights;
  int depth;  // elements of K in a stage; half as many under an arithmetic of 32-bit operands
  int stages;
  int token_warps;
  int weight_warps;
  int resident_ctas;   // on one SM, as far as registers go
  bool atoms = false;  // it decodes packed 4-bit weights in registers, and takes no others

  LOWMM_HD constexpr int threads() const { return 32 * token_warps * weight_warps; }
};

// For any pair of formats, some fit the 99 KiB of shared memory that a CTA gets on the smallest GPUs.
inline constexpr std::array kPortableTiles{
    PortableTile{.tokens = 128,
                 .weights = 128,
                 .depth = 64,
                 .stages = 3,
                 .token_warps = 2,
                 .weight_warps = 4,
                 .resident_ctas = 1},
    PortableTile{.tokens = 64,
                 .weights = 64,
                 .depth = 64,
                 .stages = 4,
                 .token_warps = 2,
                 .weight_warps = 2,
                 .resident_ctas = 3},
    PortableTile{.tokens = 16,
                 .weights = 64,
                 .depth = 128,
                 .stages = 4,
                 .token_warps = 1,
                 .weight_warps = 4,
                 .resident_ctas = 4},
    PortableTile{.tokens = 64,
                 .weights = 128,
                 .depth = 128,
                 .stages = 3,
                 .token_warps = 1,
                 .weight_warps = 4,
                 .resident_ctas = 2,
                 .atoms = true},
    PortableTile{.tokens = 16,
                 .weights = 128,
                 .depth = 128,
                 .stages = 4,
                 .token_warps = 1,
                 .weight_warps = 4,
                 .resident_ctas = 4,
                 .atoms = true},
};

// K may be split at multiples of this, which no block of scales crosses.
inline constexpr int kPortableBlockK = 128;
inline constexpr int kPortableMaxSplit = 16;

struct PortableLaunch {
  int tile = 0;   // in kPortableTiles
  int split = 1;  // parts of K
};

// Sums the FP32 partial products that a split launch left in the workspace, in a fixed order.
struct ReduceLaunch {
  int split = 1;
};

}  // namespace lowmm::planning
