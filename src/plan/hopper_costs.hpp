// The constants of the cost model. They are fitted to timings of forced plans, for the choices that they
// lead to, so they rank plans; they predict no time well. Times are in microseconds.
#pragma once

#include <array>
#include <cstdint>

namespace lowmm::planning {

struct HopperCosts {
  // One stage.
  double outputs_per_us = 0;   // an SM's tensor cores, over 128 bytes of K
  double column_overhead = 0;  // of a wgmma, in columns
  double promotion = 0;        // slow-downs of the tensor cores
  double block_scaling = 0;
  double lone_warpgroup = 0;  // nothing runs during its promotion
  double full_chip = 0;       // the clock falls with the SMs at work
  double own_loads = 0;       // where no multicast shares them
  double loop_us = 0;         // a warp's instructions, however small the tile
  double scaled_loop_us = 0;
  double sm_bytes_per_us = 0;
  double l2_bytes_per_us = 0;
  double refill_us = 0;  // one lap of the ring

  // Around the main loop.
  double handover_us = 0;  // from the previous kernel's end to the first tokens
  double first_scales_us = 0;
  double multicast_us = 0;
  double cold_start_us = 0;   // of a CTA that could not start beside the previous kernel
  double wave_us = 0;         // to start and end a CTA on every SM
  double late_launch_us = 0;  // the least that a kernel takes unless the next starts early
  double store_us_per_output = 0;
  double deferred_stores = 0;  // the share that the next tile does not hide
  double split_us = 0;
  double split_us_per_sum = 0;
  // Where an SM has room to spare, waiting CTAs of later kernels push this one's together.
  double early_crowding = 0;
  double late_crowding = 0;

  // Memory.
  double memory_efficiency = 0;
  double write_cost = 0;
  double cost_of_token_row = 0;  // tokens are not packed, so a taller tile opens more pages
  double idle_sms = 0;
  double uneven_sms = 0;
  double idle_at_handover = 0;    // the share of the handover and the epilogue
  double halving_ring_bytes = 0;  // weights in flight that halve that share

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
  double convert_us = 0;
  double early_convert_us = 0;  // more, where the product's successor starts at once
  double convert_room_us = 0;   // more, for each SM-full of shared memory that the product takes
  double convert_efficiency = 0;
  double dequantize_efficiency = 0;
};

enum CostSet : uint8_t {
  kPlainCosts,    // for loops that leave both operands in shared memory
  kNarrowCosts,   // for those with much arithmetic, and for conversions
  kChainedCosts,  // for those behind a conversion of few tokens, where how far ahead a CTA can start matters
                  // more
};
using CostSets = std::array<HopperCosts, kChainedCosts + 1>;

}  // namespace lowmm::planning
