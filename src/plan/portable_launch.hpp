// The portable GPU kernel's tiles and launches, as data.
#pragma once

#include <array>

#include "core/portability.hpp"

namespace lowmm::planning {

// Weights always take the 16-row side of the MMA and tokens (the rows of A) its 8-row side.
struct PortableTile {
  int tokens;
  int weights;
  int depth;  // elements of K in a stage
  int stages;
  int token_warps;
  int weight_warps;
  int resident_ctas;  // on one SM, as far as registers go

  LOWMM_HD constexpr int threads() const { return 32 * token_warps * weight_warps; }
};

// Each fits the 99 KiB of shared memory that a CTA gets on the smallest GPUs.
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
};

// Scales may change, and K may be split, at multiples of this.
inline constexpr int kPortableBlockK = 128;

struct PortableLaunch {
  int tile = 0;   // in kPortableTiles
  int split = 1;  // parts of K
};

// Sums the FP32 partial products that a split launch left in the workspace, in a fixed order.
struct ReduceLaunch {
  int split = 1;
};

}  // namespace lowmm::planning
