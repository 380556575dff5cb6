// The constants of the cost model. They are fitted to timings of forced plans, chiefly for the choices that
// they lead to, so one of them alone measures nothing. Times are in microseconds.
#pragma once

#include <array>
#include <cstdint>

namespace lowmm::planning {

inline constexpr int kLaunchTraits = 20;  // see traits_of() in hopper_cost.cpp

struct HopperCosts {
  // One stage.
  double outputs_per_us = 0;   // an SM's tensor cores, over 128 bytes of K
  double column_overhead = 0;  // of a wgmma, in columns
  double block_scaling = 0;    // slow-downs of the tensor cores
  double full_chip = 0;        // the clock falls with the SMs at work
  double own_loads = 0;        // where no multicast shares them
  double loop_us = 0;          // a warp's instructions, however small the tile
  double scaled_loop_us = 0;
  double awaited_mma = 0;  // the share of its wgmmas that a warp waits for
  double gather_us = 0;    // for each 8 rows whose scales are not whole words
  double shared_bytes_per_us = 0;
  double sm_bytes_per_us = 0;
  double l2_bytes_per_us = 0;
  double refill_us = 0;  // one lap of the ring

  // A warp's arithmetic on one MMA tile of a stage.
  double int4_us = 0;
  double e2m1_us = 0;
  double bytes_us = 0;
  double promotion_us = 0;
  double promotion_us_per_column = 0;
  double lone_warp = 0;     // its slow-down with no other warp to issue between its instructions
  double exposed_work = 0;  // the share of it that holds up the tensor cores

  // Around the main loop.
  double handover_us = 0;  // from the previous kernel's end to the first tokens
  double first_scales_us = 0;
  double upcast_us = 0;            // where the kernel upcasts its own tokens
  double upcast_us_per_stage = 0;  // of one token
  double multicast_us = 0;
  double wave_us = 0;          // to start and end a CTA on every SM
  double launch_us = 0;        // from a free place on an SM to the first weights
  double late_launch_us = 0;   // more, without pdl_early
  double first_lap = 0;        // the share of it that must arrive before the loop runs
  double partial_overlap = 0;  // the odds that room for only some of the next kernel's CTAs helps
  double least_us = 0;
  double least_us_per_cta = 0;
  double store_us = 0;
  double store_us_per_output = 0;
  double deferred_stores = 0;  // the share that the next tile does not hide
  double split_us = 0;
  double split_us_per_part = 0;
  double split_us_per_sum = 0;
  double reuse_us = 0;  // to wait until the cluster has read its rings
  // Where an SM has room to spare, later kernels' CTAs that wait under PDL crowd this one's onto fewer SMs.
  double early_crowding = 0;
  double late_crowding = 0;
  double filled_crowding = 0;  // with idle CTAs
  double cluster_crowding = 0;

  // Memory.
  double memory_efficiency = 0;
  double write_cost = 0;
  double cost_of_token_row = 0;  // tokens are not packed, so a taller tile opens more pages
  double drift = 0;              // tiles that share weights drift apart, and read them again
  double shared_weights = 0;     // several clusters wait for the same bytes
  double shared_tokens = 0;
  double idle_sms = 0;
  double uneven_sms = 0;
  double cold_start_us = 0;       // more idle time, where no CTA starts beside the previous kernel
  double idle_at_handover = 0;    // the share of that, the handover and the epilogue
  double halving_ring_bytes = 0;  // weights in flight that halve that share

  // A conversion ahead of the GEMM.
  double convert_us = 0;
  double early_convert_us = 0;  // more, where the GEMM has pdl_early
  double convert_room_us = 0;   // more, for each SM-full of shared memory that the GEMM takes
  double convert_efficiency = 0;

  // What the terms above leave unexplained: for each trait of a launch, a share that is added to the whole,
  // and another that fades as the launch gets longer. They may be negative.
  std::array<double, kLaunchTraits> shares{};
  std::array<double, kLaunchTraits> short_shares{};
};

enum CostSet : uint8_t {
  kDirectCosts,
  kFewTokensCosts,  // the same loop, with up to kSmallM
  kPromotedCosts,
  kPromotedFewTokensCosts,
  kMicroscaledCosts,
  kDequantCosts,
  kChainedCosts,  // the same loop behind a conversion of few tokens
  kInt4Fp8Costs,
  kFp32Costs,
};
using CostSets = std::array<HopperCosts, kFp32Costs + 1>;

}  // namespace lowmm::planning
