// The cost model for a layer of few tokens. There each GEMM follows another kernel, and what counts is how
// evenly its CTAs lie on the SMs, and how much of its ring they fill beside that kernel.
//
// The constants are fitted to whole layers on an H200, for the choices that they lead to, so one of them
// alone measures nothing. Times are in microseconds.
#include <algorithm>
#include <cmath>

#include "plan/cost_terms.hpp"
#include "plan/hopper_cost.hpp"

namespace lowmm::planning {
namespace {

constexpr double kSquare = kMmaRows * kMmaRows;  // outputs

// One stage.
constexpr double kMmaUs = 0.0845;        // of a square, over 128 bytes of K
constexpr double kDequantizeUs = 0.162;  // of 64 rows
constexpr double kPromoteUs = 0.0551;
constexpr double kLoneWarp = 1.65;  // their slow-down with no other warp to issue between the instructions
constexpr double kSmBytesPerUs = 514e3;
constexpr double kCrowding = 0.626;  // the odds that a full wave doubles up on SMs that have room

// Memory.
constexpr double kRefillUs = 0.947;  // one lap of the ring
constexpr double kExposedReads = 0.833;
constexpr double kFirstLap = 5.81;  // its worth, since it loads during the previous kernel
constexpr double kFirstLapAfterStep = 0.358;
constexpr double kRereads = 0.031;  // by other tiles along M

// The epilogue.
constexpr double kStoreUs = 1.25;
constexpr double kStoreSquareUs = 0.039;
constexpr double kSplitPartUs = 0.128;
constexpr double kSplitSquareUs = 0.987;

// What a trait of the launch adds to its own time and to its neighbours'.
constexpr double kEarlyUs = 0.669;
constexpr double kEarlyBetweenStepsUs = -1.26;
constexpr double kEarlyActivatedUs = 0.34;
constexpr double kEarlyAloneUs = 0.595;
constexpr double kAloneUs = 1.14;  // a CTA leaves no room on its SM
constexpr double kRoomAfterStepUs = 0.633;
constexpr double kIdleClustersUs = 1.93;
constexpr double kIdleBetweenStepsUs = -0.788;
constexpr double kMulticastUs = 4.21;
constexpr double kWaveUs = 1.07;
constexpr double kKSliceUs = -1.06;
constexpr double kTilesAlongMUs = 4.06;
constexpr double kSharedMemoryUs = -0.616;  // for all of the GPU's

// `crowd` CTAs share the busiest SM.
double stage_us(const HopperLaunch& launch, const GemmTraits& traits, double crowd) {
  const HopperKernel& tile = launch.config();
  const double mma = kMmaUs * tile.token_boxes() * tile.block_m * tile.block_n / kSquare;
  const bool promotes = tile.loop == HopperKernel::promoted || tile.loop == HopperKernel::int4_fp8 ||
                        tile.loop == HopperKernel::fp4_fp8;
  const double arithmetic =
      tile.mma_tiles * (when(tile.dequantizes(), kDequantizeUs) + when(promotes, kPromoteUs));
  const double bytes =
      tile.token_bytes() * std::min(1.0, real(traits.m) / tile.block_m) + launch.weight_bytes();
  return soft_max({crowd * (mma + tile.warpgroups() * arithmetic),
                   (kLoneWarp * arithmetic + mma / tile.warpgroups()) / tile.k_slices,
                   crowd * bytes / kSmBytesPerUs});
}

double epilogue_us(const HopperLaunch& launch, const GemmTraits& traits, double crowd) {
  const HopperKernel& tile = launch.config();
  if (launch.split_k_epilogue) {
    return kSplitPartUs * launch.split_k +
           kSplitSquareUs * crowd * tile.k_slices * tile.block_m * tile.block_n / kSquare;
  }
  return kStoreUs + kStoreSquareUs * real(std::min<int64_t>(traits.m, tile.block_m)) * tile.block_n / kSquare;
}

// How the launch hands the SMs on to the next kernel.
double handover_us(const HopperLaunch& launch, const GemmTraits& traits, bool alone) {
  const bool between_steps = traits.a.format.scaled;  // each GEMM of such a layer has a quantizer
  const double early_us = kEarlyUs + when(between_steps, kEarlyBetweenStepsUs) +
                          when(traits.fusion.activates, kEarlyActivatedUs) + when(alone, kEarlyAloneUs);
  return when(launch.pdl_early, early_us) + when(alone, kAloneUs) +
         when(launch.idle_clusters > 0, kIdleClustersUs + when(between_steps, kIdleBetweenStepsUs));
}

}  // namespace

double estimate_in_layer(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device) {
  const HopperKernel& tile = launch.config();
  const double tiles_m = real(launch.tiles_along_m(traits.m));
  const double ctas = launch.clusters * launch.cluster_ctas();
  const double rounds = real(ceil_div(tiles_of(launch, traits), launch.clusters));
  const int64_t tile_steps = ceil_div(steps_of(traits), launch.split_k);
  const double steps = rounds * real(tile_steps);
  const double first_lap = std::min(real(launch.stages), steps);
  const bool after_step = traits.fusion.after_step;

  const int ctas_per_sm = ctas_per_sm_of(launch, device);
  const double load = ctas / reachable_sms(launch.cluster_ctas(), device);
  const double most = std::ceil(load);
  const bool has_room = ctas_per_sm > most;
  const double crowd = most + when(has_room, kCrowding * (load / most) * (load / most));

  const double ring_bytes = ctas * first_lap * launch.weight_bytes() / (launch.cluster_m * tiles_m);
  const double bytes =
      real(traits.n * steps_of(traits)) * launch.atom_bytes / 16 * (1 + kRereads * (1 - 1 / tiles_m)) -
      (after_step ? kFirstLapAfterStep : kFirstLap) * ring_bytes;
  const double main_loop_us =
      soft_max({rounds * real(round_up(tile_steps, tile.k_slices)) * stage_us(launch, traits, crowd),
                (steps - first_lap) / launch.stages * kRefillUs,
                kExposedReads * std::max(bytes, 0.0) / (1e3 * device.memory_gbps)});

  const double waves = ctas / device.processors;
  return main_loop_us + rounds * epilogue_us(launch, traits, crowd) +
         handover_us(launch, traits, ctas_per_sm == 1) + when(has_room && after_step, kRoomAfterStepUs) +
         when(launch.cluster_m * launch.cluster_n > 1, kMulticastUs) + kKSliceUs * (tile.k_slices - 1) +
         kTilesAlongMUs * (1 - 1 / tiles_m) +
         waves * (kWaveUs + kSharedMemoryUs * launch.shared_layout().bytes / device.shared_bytes_per_sm);
}

}  // namespace lowmm::planning
