// The constants that estimate the portable kernels and the general route, fitted to times on an H200.
#pragma once

namespace lowmm::planning {

// Clocks, and rates for a clock, are those of one SM.
struct RouteCosts {
  double launch_us;               // a kernel with no work, between two others
  double load_us;                 // a round trip to memory
  double memory_bytes_per_clock;  // read or written, unless the device's peak is less
  double chain_us;                // a warp's path to a stage's end or a promotion, in the general loop
  double decodes_per_clock;       // elements that are converted or realigned, and sums that are scaled
  double gathers_per_clock;       // the general loop's MN-major or 4-bit elements, and its block scales
  double outputs_per_clock;       // of a portable kernel's epilogue
  double thin_step_clocks;        // the thin kernel's, to read and dequantize a tile
  double rewrite_tile_clocks;     // a rewrite's, however little of the tile has elements
  double least_sorted_us;         // the GEMM that is worth the idle launches of a sort
};

inline constexpr RouteCosts kRouteCosts{.launch_us = 3.5,
                                        .load_us = 0.5,
                                        .memory_bytes_per_clock = 13,
                                        .chain_us = 0.44,
                                        .decodes_per_clock = 30,
                                        .gathers_per_clock = 1,
                                        .outputs_per_clock = 1.9,
                                        .thin_step_clocks = 1050,
                                        .rewrite_tile_clocks = 1000,
                                        .least_sorted_us = 50};

}  // namespace lowmm::planning
