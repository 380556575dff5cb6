// The cost model's constants for an H100 SXM, as `lowmm_tune fit` prints them. See docs/development.md.
#pragma once

#include "plan/hopper_costs.hpp"

namespace lowmm::planning {

// clang-format off
inline constexpr CostSets kFittedCosts{{
    {.outputs_per_us = 5.76e+04, .column_overhead = 5.5, .promotion = 0.016, .block_scaling = 0.16,
     .lone_warpgroup = 0.081, .full_chip = 0.18, .own_loads = 0.0036, .loop_us = 0.076,
     .scaled_loop_us = 0.036, .sm_bytes_per_us = 2.1e+05, .l2_bytes_per_us = 1e+07, .refill_us = 0.5,
     .handover_us = 1.2, .first_scales_us = 0.34, .multicast_us = 0.19, .cold_start_us = 0.64,
     .wave_us = 0.029, .late_launch_us = 1.8, .store_us_per_output = 1.7e-05, .deferred_stores = 0.13,
     .split_us = 0.16, .split_us_per_sum = 0.00018, .early_crowding = 0.66, .late_crowding = 0.2,
     .memory_efficiency = 0.94, .write_cost = 1.2, .cost_of_token_row = 0.000586, .idle_sms = 0.11,
     .uneven_sms = 0.095, .idle_at_handover = 0.59, .halving_ring_bytes = 3e+07, .convert_us = 2,
     .convert_efficiency = 0.8, .dequantize_efficiency = 0.6},

    {.outputs_per_us = 8.38e+04, .column_overhead = 43.5, .promotion = 0.0126, .block_scaling = 0.00523,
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
     .convert_room_us = 3.28, .convert_efficiency = 0.508, .dequantize_efficiency = 0.371},

    {.outputs_per_us = 1.11e+05, .column_overhead = 65.7, .promotion = 0.00976, .block_scaling = 0.00516,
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
     .convert_room_us = 1.24, .convert_efficiency = 84, .dequantize_efficiency = 0.355},
}};
// clang-format on

}  // namespace lowmm::planning
