// A launch takes as long as the slower of two things: memory delivering its bytes, and one CTA's way
// from the previous kernel's end through its waves of tiles. Times are in microseconds. The terms follow
// in-kernel timelines.
#include "plan/hopper_cost.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>

namespace lowmm::planning {
namespace {

// A maximum that lets close rivals count, since limits that are near each other interfere.
double soft_max(std::initializer_list<double> values) {
  double sum = 0;
  for (const double value : values) sum += value * value * value * value;
  return std::sqrt(std::sqrt(sum));
}

double real(int64_t value) { return static_cast<double>(value); }
double when(bool condition, double value) { return condition ? value : 0; }

// How a launch lies on the device.
struct Occupancy {
  Occupancy(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device,
            const HopperCosts& costs) {
    const int64_t tiles = tiles_of(launch, traits);
    const int residents = residents_of(launch, device);
    ctas = real(std::min<int64_t>(launch.clusters, tiles)) * launch.cluster_ctas();
    rounds = real(ceil_div(tiles, launch.clusters));
    steps = rounds * real(ceil_div(steps_of(traits), launch.split));
    const double load = ctas / reachable_sms(launch, device);
    spare = residents > std::ceil(load);
    crowd = std::ceil(load) +
            when(spare, std::min(load, 1.0) * (launch.early ? costs.early_crowding : costs.late_crowding));
    overlap = std::clamp(residents / load - 1, 0.0, 1.0);
    use = real(tiles * launch.cluster_ctas()) /
          (rounds * std::ceil(ctas / device.processors) * device.processors);
  }

  double ctas;
  double rounds;   // tiles of the busiest CTA
  double steps;    // and its stages
  bool spare;      // every SM has room for another CTA
  double crowd;    // CTAs that share the busiest SM
  double overlap;  // the share of CTAs that start beside the previous kernel
  double use;      // the share of the SMs' turns that have a tile
};

double arithmetic_us(const HopperKernel& tile, const GemmTraits& traits, const HopperCosts& costs) {
  const DType weights = traits.w.format.element;
  if (tile.loop == HopperKernel::microscaled)
    return costs.microscaled_us +
           costs.microscaled_us_per_column * tile.columns * (scaled_along_k(traits.a.format) ? 1 : 0.4);
  if (tile.loop == HopperKernel::fp32) return costs.fp32_us * (tile.columns + kSlabRows) / kSlabRows;
  if (tile.loop > HopperKernel::decoded) return costs.exact_us + costs.exact_us_per_column * tile.columns;
  if (tile.loop != HopperKernel::decoded) return 0;
  return tile.slabs * (weights == DType::i4     ? costs.int4_us
                       : weights == DType::e2m1 ? costs.e2m1_us
                                                : costs.bytes_us);
}

double step_us(const HopperLaunch& launch, const Occupancy& occupancy, bool block_scales, double arithmetic,
               const HopperCosts& costs) {
  const HopperKernel& tile = launch.config();
  const bool promoted = tile.loop == HopperKernel::promoted;
  // Without bands, neighbouring SMs ask for the same tokens at once, and the L2 serves them together.
  // Under promotion they drift apart within a few tiles.
  const bool in_step =
      tile.family == HopperKernel::tiled && launch.band == 1 && (!promoted || occupancy.rounds <= 2);
  const int token_sharers = std::max(launch.cluster_n, in_step ? 2 : 1);
  const double fetched =
      real(tile.token_bytes()) / token_sharers + real(launch.weight_bytes()) / launch.cluster_m;
  const double mma = (tile.loop == HopperKernel::fp32 ? 3 : tile.token_boxes()) * tile.rows() *
                     (tile.columns + costs.column_overhead) / costs.outputs_per_us *
                     (1 + when(promoted, costs.promotion) + when(block_scales, costs.block_scaling)) *
                     (1 + costs.full_chip * occupancy.use) *
                     (1 + costs.own_loads * fetched / launch.stage_bytes());
  return soft_max({occupancy.crowd * (mma + (tile.loop == HopperKernel::decoded ? costs.exposed_work
                                                                                : costs.exposed_promotion) *
                                                tile.groups * arithmetic),
                   when(promoted && tile.groups == 1, mma * (1 + costs.lone_warpgroup)),
                   (costs.loop_us + when(block_scales, costs.scaled_loop_us) +
                    when(arithmetic > 0, arithmetic * costs.lone_warp + mma / tile.groups)) /
                       tile.teams,
                   occupancy.crowd * tile.groups * arithmetic,
                   occupancy.crowd * launch.stage_bytes() / costs.sm_bytes_per_us,
                   occupancy.ctas * fetched / costs.l2_bytes_per_us});
}

double epilogue_us(const HopperLaunch& launch, const Occupancy& occupancy, const HopperCosts& costs) {
  const double outputs = launch.config().rows() * launch.config().columns;
  if (launch.parts() == 1) return costs.store_us_per_output * outputs;
  return costs.split_us +
         costs.split_us_per_sum * outputs * (launch.parts() - 1) / launch.split * occupancy.crowd;
}

double memory_bytes(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device, int taps,
                    const HopperCosts& costs) {
  const double steps = real(steps_of(traits));
  const int band_tokens = launch.config().tokens() * launch.cluster_m * launch.band;
  const double weight_passes = weights_stay_in_l2(traits, device) ? 1 : real(ceil_div(traits.m, band_tokens));
  const double m = real(traits.m);
  const double token_cost = (1 + costs.cost_of_token_row * launch.config().tokens()) / taps;
  const double n = real(traits.n);
  return real(traits.batch) * ((m * token_cost * launch.config().token_boxes() * kStageBytes +
                                n * weight_passes * launch.atom_bytes / 16) *
                                   steps +
                               costs.write_cost * m * n * core::element_bytes(traits.out_type));
}

}  // namespace

double estimate_us(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device, int taps,
                   const HopperCosts& costs) {
  const HopperKernel& tile = launch.config();
  const Occupancy occupancy(launch, traits, device, costs);
  const bool block_scales =
      launch.factors && (scaled_along_k(traits.a.format) || scaled_along_k(traits.w.format));
  const double epilogue = epilogue_us(launch, occupancy, costs);
  const double first_lap = std::min(real(launch.stages), occupancy.steps);

  const double main_loop = soft_max(
      {occupancy.steps * step_us(launch, occupancy, block_scales, arithmetic_us(tile, traits, costs), costs),
       (occupancy.steps - first_lap * occupancy.overlap) / launch.stages * costs.refill_us});
  const double start = costs.handover_us + when(block_scales, costs.first_scales_us) +
                       when(launch.cluster_m * launch.cluster_n > 1, costs.multicast_us) +
                       (1 - occupancy.overlap) * costs.cold_start_us +
                       costs.wave_us * occupancy.ctas / device.processors;
  const double stores =
      epilogue * (1 + (occupancy.rounds - 1) * (tile.defers_stores() ? costs.deferred_stores : 1));

  const double in_flight = occupancy.ctas * first_lap * launch.weight_bytes() / launch.cluster_m;
  const double memory =
      memory_bytes(launch, traits, device, taps, costs) /
          (costs.memory_efficiency * 1e3 * device.memory_gbps) *
          (1 + costs.idle_sms * (1 - occupancy.use) + when(occupancy.spare, costs.uneven_sms)) +
      costs.idle_at_handover * (costs.handover_us + epilogue) * costs.halving_ring_bytes /
          (costs.halving_ring_bytes + in_flight);

  const double shares = when(launch.early, costs.early_cost) + (1 - occupancy.overlap) * costs.cold_cost +
                        (launch.split - 1) * costs.split_cost + when(tile.groups == 1, costs.one_group_cost) +
                        when(tile.groups == 4, costs.four_groups_cost) +
                        when(occupancy.ctas <= device.processors, costs.lone_cta_cost) +
                        (1 - occupancy.use) * costs.imbalance_cost +
                        when(occupancy.rounds > 1, costs.rounds_cost);
  return (1 + shares) *
         soft_max({start + main_loop + stores, memory, when(!launch.early, costs.late_launch_us)});
}

double estimate_us(const ConvertLaunch& launch, const HopperLaunch& product, const GemmTraits& traits,
                   const DeviceModel& device, const HopperCosts& costs) {
  const auto read = [&](const Converted& to, const OperandTraits& from, int64_t rows) {
    return when(to.present(),
                real(to.matrices) * real(rows) * real(core::bytes_of(from.format.element, traits.k)));
  };
  const double bytes =
      read(launch.a, traits.a, traits.m) + read(launch.w, traits.w, traits.n) + real(launch.bytes);
  const double efficiency =
      launch.kind == ConvertLaunch::dequantize ? costs.dequantize_efficiency : costs.convert_efficiency;
  return costs.convert_us + when(product.early, costs.early_convert_us) +
         costs.convert_room_us * product.shared_layout().bytes / device.shared_bytes_per_sm +
         bytes / (efficiency * 1e3 * device.memory_gbps);
}

}  // namespace lowmm::planning
