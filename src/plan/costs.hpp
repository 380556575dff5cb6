// The constants that rank Hopper launches and the routes around them. `lowmm_tune fit` rewrites their values.
// A cycle is one of the device's highest clock, and a stage is one slot of the ring.
#pragma once

namespace lowmm::planning {

// clang-format off
struct Costs {
  // An SM's work on one stage.
  double tensor_outputs_per_cycle = 36.7;  // over 128 bytes of K
  double full_chip_share = 0.417;  // that this takes longer with all SMs at work, as the clock falls
  double dequantize_cycles = 141;  // of a warp, for one MMA tile
  double loose_scale_cycles = 301;  // more, under block scales that are not packed with the weights
  double promote_cycles_per_column = 0.575;  // of a warp, for one MMA tile
  double split_fp32_cycles = 391;  // of a warp, for 128 rows of operands
  double issue_cycles = 101;  // that a warp takes of its scheduler besides
  double lone_warp_cycles_per_cycle = 2.59;  // of arithmetic, with no other warp to fill its gaps
  double awaited_mma_share = 0.396;  // of its wgmmas, that a warp waits for
  double exposed_arithmetic_share = 0.111;  // that holds up the tensor cores
  double unaligned_scale_cycles_per_row = 3.19;
  double gather_cycles_per_row = 2.39;  // of 128 bytes, that an expert layer's loader finds by an index

  // Loads.
  double sm_bytes_per_cycle = 72;
  double l2_bytes_per_cycle = 9120;
  double lap_cycles = 2900;  // to refill a slot of the ring
  double idle_sms_share = 0.339;  // that memory takes longer with hardly any SM at work
  double reread_share = 0.215;  // of the weights, by tiles along M that drift apart
  double early_lap_share = 0.289;  // of the first lap's weights, that arrives during a GEMM just before
  double early_lap_share_after_step = 0.531;  // or during a norm or quantizer

  // A tile's epilogue.
  double store_cycles = 1450;
  double store_cycles_per_output = 0.0855;
  double deferred_store_share = 0.815;  // of that, which the next tile's direct loop does not hide
  double reduce_cycles_per_partial = 0.354;

  // Once in a launch.
  double launch_cycles = 2100;  // also of one that reads a flag and exits
  double code_cycles = 2970;  // to fetch a kernel that the calls around it do not run
  double multicast_cycles = 1370;
  double uneven_multicast_cycles = 2690;  // in its place, for groups and for a layer of few tokens
  double one_slice_cycles = 831;  // for few tokens, where no other K slice hides a warp's start
  double full_grid_cycles = 3010;  // where its CTAs leave the next GEMM no place
  double full_grid_scales_cycles = 1380;  // where they leave any kernel none, and load block scales
  double no_room_cycles = 1770;  // where the projection after attention leaves the MLP's first GEMM no room
  double upcast_cycles = 6270;  // where the kernel upcasts its own tokens
  double early_trigger_cycles = 1520;  // that pdl_early costs the other kernels of a layer
  double crowding_ctas = 0.882;  // that PDL adds to the busiest SM of a full wave, where there is room

  // Launches beside the GEMM.
  double step_cycles = 5280;  // of a norm, a quantizer, an activation or a conversion
  double step_memory_share = 0.666;  // of the peak bandwidth

  double group_scatter_share = 0.048;  // of its expected rows, by which a group's size varies beyond chance
};
// clang-format on

inline constexpr Costs kCosts;

}  // namespace lowmm::planning
