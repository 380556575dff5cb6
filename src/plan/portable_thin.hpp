// The portable back end's thin kernel, as data.
#pragma once

#include "plan/portable_launch.hpp"

namespace lowmm::planning {

// `block_m` counts the few rows, and `block_n` those of the operand that is read as it lies.
inline constexpr PortableTile kThinTile{.block_m = 32,
                                        .block_n = 64,
                                        .depth = 128,
                                        .stages = 1,
                                        .token_warps = 1,
                                        .weight_warps = 8,
                                        .ctas_per_sm = 2};

}  // namespace lowmm::planning
