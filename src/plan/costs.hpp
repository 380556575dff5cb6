// The constants that rank Hopper launches and the routes around them. `lowmm_tune fit` rewrites their values.
// A cycle is one of the device's highest clock, and a stage is one slot of the ring.
#pragma once

namespace lowmm::planning {

// clang-format off
struct Costs {
  // An SM's work on one stage.
  double tensor_outputs_per_cycle = 35.7;  // over 128 bytes of K
  double full_chip_share = 0.352;  // that this takes longer with all SMs at work, as the clock falls
  double dequantize_cycles = 144;  // of a warp, for one MMA tile
  double loose_scale_cycles = 265;  // more, under block scales that are not packed with the weights
  double promote_cycles_per_column = 0.575;  // of a warp, for one MMA tile
  double split_fp32_cycles = 374;  // of a warp, for 128 rows of operands
  double issue_cycles = 91.3;  // that a warp takes of its scheduler besides
  double lone_warp_cycles_per_cycle = 2.71;  // of arithmetic, with no other warp to fill its gaps
  double awaited_mma_share = 0.529;  // of its wgmmas, that a warp waits for
  double exposed_arithmetic_share = 0.0979;  // that holds up the tensor cores
  double unaligned_scale_cycles_per_row = 3.25;
  double gather_cycles_per_row = 2.83;  // of 128 bytes, that an expert layer's loader finds by an index

  // Loads.
  double sm_bytes_per_cycle = 126;
  double l2_bytes_per_cycle = 7640;
  double lap_cycles = 3040;  // to refill a slot of the ring
  double idle_sms_share = 0.353;  // that memory takes longer with hardly any SM at work
  double reread_share = 0.317;  // of the weights, by tiles along M that drift apart
  double early_lap_share = 0.441;  // of the first lap's weights, that arrives during a GEMM just before
  double early_lap_share_after_step = 0.576;  // or during a norm or quantizer

  // A tile's epilogue.
  double store_cycles = 1340;
  double store_cycles_per_output = 0.0868;
  double reduce_cycles_per_partial = 0.372;

  // Once in a launch.
  double launch_cycles = 2210;  // also of one that reads a flag and exits
  double code_cycles = 2730;  // to fetch a kernel that the calls around it do not run
  double multicast_cycles = 776;
  double uneven_multicast_cycles = 2650;  // in its place, for groups and for a layer of few tokens
  double one_slice_cycles = 1150;  // for few tokens, where no other K slice hides a warp's start
  double full_grid_cycles = 3240;  // where its CTAs leave the next GEMM no place
  double full_grid_scales_cycles = 3850;  // where they leave any kernel none, and load block scales
  double no_room_cycles = 650;  // where the projection after attention leaves the MLP's first GEMM no room
  double upcast_cycles = 7280;  // where the kernel upcasts its own tokens
  double early_trigger_cycles = 1540;  // that pdl_early costs the other kernels of a layer
  double early_refill_cycles = 712;  // or a GEMM alone, whose refills then meet the next one's first lap
  double crowding_ctas = 0.524;  // that PDL adds to the busiest SM of a full wave, where there is room

  // Launches beside the GEMM.
  double step_cycles = 5250;  // of a norm, a quantizer, an activation or a conversion
  double step_memory_share = 0.634;  // of the peak bandwidth

  double group_scatter_share = 0.0657;  // of its expected rows, by which a group's size varies beyond chance
};
// clang-format on

inline constexpr Costs kCosts;

}  // namespace lowmm::planning
