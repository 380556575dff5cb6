// The constants of the cost model, fitted to timings of forced plans on an H100 SXM for the choices that they
// lead to. They rank plans; they predict no time well. Times are in microseconds.
#pragma once

namespace lowmm::planning {

// The defaults are for loops that leave both operands in shared memory.
struct HopperCosts {
  // One stage.
  double outputs_per_us = 57600;  // an SM's tensor cores, over 128 bytes of K
  double column_overhead = 5.5;   // of a wgmma, in columns
  double promotion = 0.016;       // slow-downs of the tensor cores
  double block_scaling = 0.16;

  double lone_warpgroup = 0.081;  // nothing runs during its promotion
  double full_chip = 0.18;        // the clock falls with the SMs at work
  double own_loads = 0.0036;      // where no multicast shares them
  double loop_us = 0.076;         // a warp's instructions, however small the tile
  double scaled_loop_us = 0.036;
  double sm_bytes_per_us = 2.1e5;
  double l2_bytes_per_us = 1e7;
  double refill_us = 0.5;  // one lap of the ring

  // Around the main loop.
  double handover_us = 1.2;  // from the previous kernel's end to the first tokens
  double first_scales_us = 0.34;
  double multicast_us = 0.19;
  double cold_start_us = 0.64;  // of a CTA that could not start beside the previous kernel
  double wave_us = 0.029;       // to start and end a CTA on every SM
  double late_launch_us = 1.8;  // the least that a kernel takes unless the next starts early
  double store_us_per_output = 1.7e-5;
  double deferred_stores = 0.13;  // the share that the next tile does not hide
  double split_us = 0.16;
  double split_us_per_sum = 1.8e-4;
  // Where an SM has room to spare, waiting CTAs of later kernels push this one's together.
  double early_crowding = 0.66;
  double late_crowding = 0.2;

  // Memory.
  double memory_efficiency = 0.94;
  double write_cost = 1.2;
  double cost_of_token_row = 0.000586;  // tokens are not packed, so a taller tile opens more pages
  double idle_sms = 0.11;
  double uneven_sms = 0.095;
  double idle_at_handover = 0.59;   // the share of the handover and the epilogue
  double halving_ring_bytes = 3e7;  // weights in flight that halve that share

  // A warp's arithmetic on one slab of a stage, where a loop has much of it.
  double int4_us = 0;
  double e2m1_us = 0;
  double bytes_us = 0;
  double exact_us = 0;
  double exact_us_per_column = 0;
  double microscaled_us = 0;
  double microscaled_us_per_column = 0;
  double fp32_us = 0;
  double lone_warp = 0;          // its slow-down with no other warp to issue between its instructions
  double exposed_work = 0;       // the share of it that holds up the tensor cores
  double exposed_promotion = 0;  // the same, where the loop promotes its sums

  // Shares that are added to the whole.
  double early_cost = 0;
  double cold_cost = 0;   // where no CTA starts beside the previous kernel
  double split_cost = 0;  // for each further part
  double one_group_cost = 0;
  double four_groups_cost = 0;
  double lone_cta_cost = 0;   // where an SM has one
  double imbalance_cost = 0;  // of the SMs' turns that have no tile
  double rounds_cost = 0;     // where a CTA has several tiles

  // A conversion ahead of the product.
  double convert_us = 2;
  double early_convert_us = 0;  // more, where the product's successor starts at once
  double convert_room_us = 0;   // more, for each SM-full of shared memory that the product takes
  double convert_efficiency = 0.8;
  double dequantize_efficiency = 0.6;
};

// clang-format off
inline constexpr HopperCosts kPlainCosts{};

// For the loops with such arithmetic, and for conversions.
inline constexpr HopperCosts kNarrowCosts{
    .outputs_per_us = 8.38e+04, .column_overhead = 43.5, .promotion = 0.0126, .block_scaling = 0.00523,
    .lone_warpgroup = 0.0898, .full_chip = 0.0664, .own_loads = 0.000226, .loop_us = 0.0952,
    .scaled_loop_us = 5.19e-05, .sm_bytes_per_us = 1.24e+05, .l2_bytes_per_us = 1.21e+08, .refill_us = 0.132,
    .handover_us = 0.877, .first_scales_us = 0.477, .multicast_us = 0.991, .cold_start_us = 1.81,
    .wave_us = 0.444, .late_launch_us = 0.0848, .store_us_per_output = 4.75e-05, .deferred_stores = 0.708,
    .split_us = 0.379, .split_us_per_sum = 0.000202, .early_crowding = 0.825, .late_crowding = 0.387,
    .memory_efficiency = 1.35, .write_cost = 4.9, .cost_of_token_row = 0.000403, .idle_sms = 1.18,
    .uneven_sms = 0.255, .idle_at_handover = 0.00725, .halving_ring_bytes = 5.31e+07, .int4_us = 0.000447,
    .e2m1_us = 0.106, .bytes_us = 0.151, .exact_us = 0.0535, .exact_us_per_column = 0.000776,
    .microscaled_us = 0.0661, .microscaled_us_per_column = 0.00445, .fp32_us = 0.131, .lone_warp = 0.801,
    .exposed_work = 0.309, .exposed_promotion = 0.485, .early_cost = 0.0843, .cold_cost = 0.00336,
    .split_cost = 8.35e-06, .one_group_cost = 2.55e-05, .four_groups_cost = 0.0394, .lone_cta_cost = 0.0692,
    .imbalance_cost = 8.66e-05, .rounds_cost = 0.0433, .convert_us = 0.338, .early_convert_us = 0.00099,
    .convert_room_us = 3.28, .convert_efficiency = 0.508, .dequantize_efficiency = 0.371};

// For those loops behind a conversion of few tokens, where how far ahead a CTA can start matters more.
inline constexpr HopperCosts kChainedCosts{
    .outputs_per_us = 1.11e+05, .column_overhead = 65.7, .promotion = 0.00976, .block_scaling = 0.00516,
    .lone_warpgroup = 0.107, .full_chip = 0.00192, .own_loads = 5.86e-05, .loop_us = 0.167,
    .scaled_loop_us = 4.65e-05, .sm_bytes_per_us = 1.07e+06, .l2_bytes_per_us = 1.94e+08, .refill_us = 0.161,
    .handover_us = 0.734, .first_scales_us = 0.472, .multicast_us = 1.63, .cold_start_us = 0.622,
    .wave_us = 0.684, .late_launch_us = 0.0851, .store_us_per_output = 1.77e-05, .deferred_stores = 1.31,
    .split_us = 0.147, .split_us_per_sum = 0.000273, .early_crowding = 1.12, .late_crowding = 0.777,
    .memory_efficiency = 1.56, .write_cost = 4.35, .cost_of_token_row = 0.000472, .idle_sms = 3.93,
    .uneven_sms = 0.683, .idle_at_handover = 0.54, .halving_ring_bytes = 4.01e+08, .int4_us = 0.000174,
    .e2m1_us = 0.0765, .bytes_us = 0.0723, .exact_us = 0.00209, .exact_us_per_column = 1.77e-05,
    .microscaled_us = 0.0643, .microscaled_us_per_column = 0.00464, .fp32_us = 0.141, .lone_warp = 1.41,
    .exposed_work = 0.494, .exposed_promotion = 0.0158, .early_cost = 0.0748, .cold_cost = 3.55e-05,
    .split_cost = 7.01e-06, .one_group_cost = 3.13e-05, .four_groups_cost = 0.097, .lone_cta_cost = 0.0318,
    .imbalance_cost = 0.000105, .rounds_cost = 0.000686, .convert_us = 0.661, .early_convert_us = 0.000891,
    .convert_room_us = 1.24, .convert_efficiency = 84, .dequantize_efficiency = 0.355};
// clang-format on

}  // namespace lowmm::planning
