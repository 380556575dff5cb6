// The Hopper cost model, in cycles. A launch's main loop takes as long as the slowest of five things: the
// busiest SM's arithmetic, that SM's loads, L2, memory, and the latency of its ring. Its epilogues and some
// fixed costs come on top.
#include "plan/hopper_cost.hpp"

#include <algorithm>
#include <cmath>

#include "plan/cost_terms.hpp"

namespace lowmm::planning {
namespace {

constexpr double kWaveScatter = 0.25;  // waves, by which the tiles of groups miss their expected count

// The mean of ceil(x) for x evenly within `reach` of `middle`.
double mean_ceil(double middle, double reach) {
  // Exactly, since a rounding error here would count as one more wave or pass.
  if (std::ceil(middle - reach) == std::ceil(middle + reach)) return std::ceil(middle);
  const auto integral = [](double x) { return x <= 0 ? 0 : (std::floor(x) + 1) * (x - std::floor(x) / 2); };
  return (integral(middle + reach) - integral(middle - reach)) / (2 * reach);
}

bool is_routed(const GemmTraits& traits) { return traits.groups && traits.groups->routed; }

class Model {
 public:
  Model(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device, const Costs& costs,
        bool uneven_groups)
      : launch_(launch),
        tile_(launch.config()),
        traits_(traits),
        device_(device),
        costs_(costs),
        grouped_(traits.groups_divide_m()),
        m_(real(grouped_ ? traits.groups.value_or(GroupTraits{}).expected_size : traits.m)),
        batch_(real(grouped_ ? traits.expected_groups() : traits.batch)),
        tiles_m_(mean_ceil(m_ / height(), when(uneven_groups, scatter() / height()))),
        tiles_(batch_ * tiles_m_ * real(launch.tiles_along_n(traits.n))),
        rounds_(std::max(mean_ceil(tiles_ / launch.clusters, when(uneven_groups, kWaveScatter)), 1.0)),
        ctas_(std::min(real(launch.clusters), tiles_) * launch.cluster_ctas()),
        fill_(std::min(m_ / (tiles_m_ * height()), 1.0)),
        tile_steps_(ceil_div(steps_of(traits), launch.split_k)),
        ctas_per_sm_(ctas_per_sm_of(launch, device)),
        load_(ctas_ / reachable_sms(launch.cluster_ctas(), device)),
        most_(std::ceil(load_)),
        crowd_(most_ + when(ctas_per_sm_ > most_, costs.crowding_ctas * (load_ / most_) * (load_ / most_))),
        use_(std::min(tiles_ * launch.cluster_ctas() / (rounds_ * most_ * device.processors), 1.0)),
        block_scales_(launch.block_scales &&
                      (scaled_along_k(traits.a.format) || scaled_along_k(traits.w.format))) {}

  double cycles() const { return main_loop() + epilogues() + once(); }

 private:
  double height() const { return tile_.block_m * launch_.cluster_m; }

  // The rows by which an uneven group may miss its expected size.
  double scatter() const {
    const double beyond_chance = costs_.group_scatter_share * m_;
    return std::min(std::sqrt(when(is_routed(traits_), 3 * m_) + beyond_chance * beyond_chance), m_ - 0.5);
  }

  double once() const {
    const bool decodes = traits_.decodes_layer();
    const bool few_tokens = !grouped_ && traits_.m <= kMostDecodedTokens;
    const double multicast = decodes || grouped_ ? costs_.uneven_multicast_cycles : costs_.multicast_cycles;
    // With pdl_early the next GEMM then loads its weights during the quantizer between the two. Many idle
    // CTAs undo that gain.
    const bool bridges = traits_.a.format.scaled && tile_.swap_ab && ctas_per_sm_ > 1 &&
                         4 * launch_.idle_clusters < launch_.clusters;
    // It adds a residual, and is about square.
    const bool follows_attention = decodes && traits_.tma_accumulates && traits_.k <= 2 * traits_.n;
    // A layer's small steps find a place beside one CTA, but not beside two.
    const double fullness = traits_.in_layer ? std::max(ctas_ / device_.processors - 1, 0.0)
                                             : ctas_ / (ctas_per_sm_ * device_.processors);
    return costs_.launch_cycles + when(launch_.upcasts, costs_.upcast_cycles) +
           when(launch_.cluster_m * launch_.cluster_n > 1, multicast) +
           when(launch_.pdl_early && decodes && !bridges, costs_.early_trigger_cycles) +
           when(launch_.pdl_early && few_tokens && !traits_.in_layer && tile_steps_ > launch_.stages,
                costs_.early_refill_cycles) +
           when(follows_attention && ctas_per_sm_ == 1, costs_.no_room_cycles) +
           when(tile_.k_slices == 1 && few_tokens, costs_.one_slice_cycles) +
           fullness * (when(!traits_.in_layer, costs_.full_grid_cycles) +
                       when(block_scales_, costs_.full_grid_scales_cycles));
  }

  // Of one warp in one stage.
  double arithmetic() const {
    const double columns = tile_.columns();
    const double promotion = costs_.promote_cycles_per_column * columns * (tile_.scales_both ? 2 : 1);
    const double dequantization = costs_.dequantize_cycles + when(block_scales_, costs_.loose_scale_cycles);
    switch (tile_.loop) {
      case HopperKernel::direct: return 0;
      case HopperKernel::promoted: return tile_.mma_tiles * promotion;
      // Each of four blocks takes a product with each operand's scale.
      case HopperKernel::microscaled: return 4 * (scaled_along_k(traits_.a.format) ? 2 : 1) * promotion;
      case HopperKernel::fp32: return costs_.split_fp32_cycles * (kMmaRows + columns) / 128;
      case HopperKernel::dequant: return tile_.mma_tiles * dequantization;
      default: return tile_.mma_tiles * (dequantization + promotion);
    }
  }

  // Of a CTA in one stage.
  double tensor_work() const {
    const int products = tile_.loop == HopperKernel::fp32 ? 3 : tile_.token_boxes();
    return products * tile_.block_m * tile_.block_n / costs_.tensor_outputs_per_cycle *
           (1 + costs_.full_chip_share * use_);
  }

  // Scales are loaded by words of four stages, unless their rows do not start on one.
  double unaligned_scale_rows() const {
    if (!block_scales_ || traits_.k % (4 * kStageBytes) == 0) return 0;
    const bool by_weight_rows = tile_.loop != HopperKernel::promoted || tile_.scales_both;
    return when(scaled_along_k(traits_.a.format), tile_.block_m * fill_) +
           when(scaled_along_k(traits_.w.format) && by_weight_rows, tile_.block_n);
  }

  // A warpgroup has one warp on each of the SM's schedulers.
  double stage() const {
    const double mma = tensor_work();
    const double work = arithmetic();
    const double gather =
        when(launch_.gathers, costs_.gather_cycles_per_row * tile_.token_bytes() / kStageBytes);
    const double tensor_cores =
        crowd_ * (mma + costs_.exposed_arithmetic_share * tile_.warpgroups() * work + gather);
    const double scheduler = crowd_ * tile_.warpgroups() * (work + costs_.issue_cycles);
    const double one_warp =
        (costs_.lone_warp_cycles_per_cycle * work + costs_.awaited_mma_share * mma / tile_.warpgroups()) /
        tile_.k_slices;
    const double scales = costs_.unaligned_scale_cycles_per_row * unaligned_scale_rows();
    return std::sqrt(tensor_cores * tensor_cores + scheduler * scheduler + one_warp * one_warp +
                     scales * scales);
  }

  // `early_bytes` of the weights have arrived before the previous kernel ends.
  double memory(double early_bytes) const {
    const double steps = real(steps_of(traits_));
    const bool once = rounds_ == 1 || weights_stay_in_l2(traits_, device_);
    const double reads =
        (once ? 1 : std::ceil(tiles_m_ / launch_.raster_group)) + costs_.reread_share * (1 - 1 / tiles_m_);
    const double weights = reads * steps * real(traits_.n) * launch_.atom_bytes / 16;
    const double token = steps * tile_.token_boxes() * kStageBytes / std::max(traits_.taps, 1);
    const double output =
        real(traits_.n) * core::element_bytes(traits_.out_type) / (traits_.fusion.gated ? 2 : 1);
    const double bytes = std::max(batch_ * (weights + m_ * (token + output)) - early_bytes, 0.0);
    return bytes * device_.clock_ghz / device_.memory_gbps * (1 + costs_.idle_sms_share * (1 - use_));
  }

  double main_loop() const {
    const double steps = rounds_ * real(tile_steps_);
    const double first_lap = std::min(real(launch_.stages), steps);
    const double early_share = traits_.fusion.after_step
                                   ? costs_.early_lap_share_after_step
                                   : when(!traits_.in_layer && !grouped_, costs_.early_lap_share);
    const double early_steps = first_lap * std::min(early_share, 1.0);
    const double tokens = steps * tile_.token_bytes() * fill_;
    const double weights = (steps - early_steps) * launch_.weight_bytes();
    return soft_max(
        {rounds_ * real(round_up(tile_steps_, tile_.k_slices)) * stage(),
         crowd_ * (tokens + weights) / costs_.sm_bytes_per_cycle,
         ctas_ * (tokens / launch_.cluster_n + weights / launch_.cluster_m) / costs_.l2_bytes_per_cycle,
         memory(ctas_ * early_steps * launch_.weight_bytes() / (launch_.cluster_m * tiles_m_)),
         (steps - first_lap) / launch_.stages * costs_.lap_cycles});
  }

  double epilogues() const {
    const double outputs = tile_.block_m * tile_.block_n;
    if (launch_.split_k_epilogue)
      return rounds_ * costs_.reduce_cycles_per_partial * outputs * tile_.k_slices * crowd_;
    return rounds_ * (costs_.store_cycles + costs_.store_cycles_per_output * outputs * fill_);
  }

  const HopperLaunch& launch_;
  const HopperKernel& tile_;
  const GemmTraits& traits_;
  const DeviceModel& device_;
  const Costs& costs_;
  bool grouped_;
  double m_;  // of one matrix or group
  double batch_;
  double tiles_m_;
  double tiles_;
  double rounds_;  // tiles of the busiest CTA
  double ctas_;
  double fill_;  // the share of the tiles' rows that are tokens
  int64_t tile_steps_;
  int ctas_per_sm_;  // that have room
  double load_;      // CTAs for each SM
  double most_;
  double crowd_;  // CTAs on the busiest SM
  double use_;    // the share of the SMs' turns that have a tile
  bool block_scales_;
};

}  // namespace

double estimate_us(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device,
                   const Costs& costs) {
  const auto us = [&](bool uneven_groups) {
    return 1e-3 * Model(launch, traits, device, costs, uneven_groups).cycles() / device.clock_ghz;
  };
  if (!traits.groups_divide_m()) return us(false);
  // A router's groups scatter by chance. Other groups are equal as often as not.
  return is_routed(traits) ? us(true) : (us(true) + us(false)) / 2;
}

}  // namespace lowmm::planning
