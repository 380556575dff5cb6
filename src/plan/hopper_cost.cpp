// The Hopper cost model. A launch takes the longer of two times: memory delivering its bytes, and one CTA's
// critical path from the previous kernel's end through its waves of tiles. Times are in microseconds. The
// terms follow in-kernel timelines.
#include "plan/hopper_cost.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "plan/cost_terms.hpp"

namespace lowmm::planning {
namespace {

constexpr double kShortUs = 3;            // the launch time at which short_shares count half
constexpr double kScalesBothCost = 1.25;  // a second product for each output of a stage

double sharp_max(double a, double b) { return std::sqrt(soft_max({a * a, b * b})); }

// How a launch lies on the device, and what its parts take there.
class Model {
 public:
  Model(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device,
        const HopperCosts& costs)
      : launch_(launch),
        tile_(launch.config()),
        traits_(traits),
        device_(device),
        costs_(costs),
        ctas_per_sm_(ctas_per_sm_of(launch, device)),
        tiles_(tiles_of(launch, traits)),
        tiles_m_(real(launch.tiles_along_m(traits.m))),
        ctas_(real(std::min<int64_t>(launch.clusters, tiles_)) * launch.cluster_ctas()),
        rounds_(real(ceil_div(tiles_, launch.clusters))),
        tile_steps_(ceil_div(steps_of(traits), launch.split_k)),
        first_lap_(std::min(real(launch.stages), rounds_ * real(tile_steps_))),
        load_(ctas_ / reachable_sms(launch.cluster_ctas(), device)),
        room_(ctas_per_sm_ / (launch.idle_clusters > 0 ? 1 : load_)),
        use_(real(tiles_ * launch.cluster_ctas()) /
             (rounds_ * std::ceil(ctas_ / device.processors) * device.processors)) {}

  double estimate_us() const {
    const Reads reads = reads_of();
    const double us =
        soft_max({chain_us(), memory_us(reads), costs_.least_us + costs_.least_us_per_cta * ctas_}) +
        costs_.shared_weights * reads.weights_us * (1 - 1 / tiles_m_) +
        costs_.shared_tokens * reads.tokens_us * (1 - 1 / real(launch_.tiles_along_n(traits_.n)));
    const std::array<double, kLaunchTraits> traits = traits_of();
    const double shortness = kShortUs / (kShortUs + us);
    double share = 0;
    for (int i = 0; i < kLaunchTraits; ++i)
      share += traits[i] * (costs_.shares[i] + costs_.short_shares[i] * shortness);
    return us * std::exp(share);
  }

 private:
  struct Reads {
    double tokens_us;
    double weights_us;
  };

  bool has_spare_room() const { return ctas_per_sm_ > most_; }  // on every SM, for another CTA
  bool has_block_scales() const {
    return launch_.block_scales && (scaled_along_k(traits_.a.format) || scaled_along_k(traits_.w.format));
  }
  int64_t raster_group() const {
    return rounds_ == 1 ? launch_.tiles_along_m(traits_.m) : launch_.raster_group;
  }
  double bytes_per_us() const { return costs_.memory_efficiency * 1e3 * device_.memory_gbps; }
  double fill() const { return real(traits_.m) / (tiles_m_ * launch_.cluster_m * tile_.block_m); }
  double live_share() const { return std::min(1.0, real(traits_.m) / tile_.block_m); }
  double ring_bytes() const {
    return ctas_ * first_lap_ * launch_.weight_bytes() / launch_.cluster_m / tiles_m_;
  }

  // The CTAs that share the busiest SM.
  double crowd_of_busiest_sm() const {
    const double most = most_;
    const double push = launch_.idle_clusters > 0 ? costs_.filled_crowding
                        : launch_.pdl_early       ? costs_.early_crowding
                                                  : costs_.late_crowding;
    return most +
           when(has_spare_room(), (load_ / most) * (load_ / most) *
                                      (push + when(launch_.cluster_ctas() > 2, costs_.cluster_crowding)));
  }

  // How far PDL overlaps the CTAs' start with the previous kernel, from 0 to 1.
  double overlap() const {
    return room_ >= 2 ? 1 : std::max(room_ - 1, 0.0) * costs_.partial_overlap / (1 + costs_.partial_overlap);
  }

  double arithmetic_us() const {
    const DType weights = traits_.w.format.element;
    if (tile_.loop == HopperKernel::direct) return 0;
    if (tile_.loop == HopperKernel::dequant) {
      return tile_.mma_tiles * (weights == DType::i4     ? costs_.int4_us
                                : weights == DType::e2m1 ? costs_.e2m1_us
                                                         : costs_.bytes_us);
    }
    const bool halved = tile_.loop == HopperKernel::microscaled && !scaled_along_k(traits_.a.format);
    // E2M1 codes take three times the work to spread into bytes.
    const bool spread = tile_.loop == HopperKernel::fp4_fp8 && weights == DType::e2m1;
    return tile_.mma_tiles * (costs_.promotion_us * (spread ? 3 : 1) +
                              costs_.promotion_us_per_column * tile_.columns() * (halved ? 0.5 : 1));
  }

  double step_us() const {
    // With a raster group of 1, neighbouring SMs ask for the same tokens at once, and the L2 serves them
    // together. Under promotion they drift apart within a few tiles.
    const bool in_step = tile_.scheduling == HopperKernel::tiled && launch_.raster_group == 1 &&
                         (tile_.loop != HopperKernel::promoted || rounds_ <= 2);
    const double fetched = tile_.token_bytes() * fill() / std::max(launch_.cluster_n, in_step ? 2 : 1) +
                           real(launch_.weight_bytes()) / launch_.cluster_m;
    const double mma = (tile_.loop == HopperKernel::fp32 ? 3 : tile_.token_boxes()) * tile_.rows() *
                       (tile_.columns() + costs_.column_overhead) / costs_.outputs_per_us *
                       (1 + when(has_block_scales(), costs_.block_scaling)) * (1 + costs_.full_chip * use_) *
                       (tile_.scales_both ? kScalesBothCost : 1) *
                       (1 + costs_.own_loads * fetched / launch_.stage_bytes());
    const double operands = tile_.warpgroups() * tile_.mma_tiles * kStageBytes *
                            (tile_.token_boxes() * tile_.columns() + when(!tile_.dequantizes(), kMmaRows));
    const double arithmetic = arithmetic_us();
    const double one_warp = costs_.loop_us + when(has_block_scales(), costs_.scaled_loop_us) +
                            arithmetic * costs_.lone_warp + costs_.awaited_mma * mma / tile_.warpgroups();
    const bool gathers = tile_.loop == HopperKernel::microscaled && traits_.k % kStageBytes != 0;
    const double scale_rows = tile_.block_n + when(scaled_along_k(traits_.a.format), tile_.block_m);
    const double ctas = crowd_;
    return soft_max(
        {ctas * (mma + costs_.exposed_work * tile_.warpgroups() * arithmetic), one_warp / tile_.k_slices,
         ctas * tile_.warpgroups() * arithmetic, ctas * operands / costs_.shared_bytes_per_us,
         ctas * (tile_.token_bytes() * live_share() + launch_.weight_bytes()) / costs_.sm_bytes_per_us,
         ctas_ * fetched / costs_.l2_bytes_per_us, when(gathers, costs_.gather_us * scale_rows / 8)});
  }

  double epilogue_us() const {
    const double outputs = tile_.rows() * tile_.columns();
    if (launch_.parts() == 1) return costs_.store_us + costs_.store_us_per_output * outputs * live_share();
    return costs_.split_us + costs_.split_us_per_part * launch_.parts() +
           when(launch_.reuse_ring, costs_.reuse_us) +
           costs_.split_us_per_sum * outputs * (launch_.parts() - 1) / launch_.split_k * crowd_;
  }

  // A CTA's work follows the previous kernel's end, and also its own launch, which may lie some kernels back.
  double chain_us() const {
    const double steps = rounds_ * real(tile_steps_);
    const double main_loop = soft_max({rounds_ * real(round_up(tile_steps_, tile_.k_slices)) * step_us(),
                                       (steps - first_lap_) / launch_.stages * costs_.refill_us});
    const double work =
        main_loop +
        epilogue_us() * (1 + (rounds_ - 1) * (tile_.defers_stores() ? costs_.deferred_stores : 1)) +
        when(has_block_scales(), costs_.first_scales_us) +
        when(launch_.upcasts,
             costs_.upcast_us + costs_.upcast_us_per_stage * steps * real(traits_.m) * crowd_) +
        when(launch_.cluster_m * launch_.cluster_n > 1, costs_.multicast_us) +
        costs_.wave_us * ctas_ / device_.processors;
    const double start = costs_.launch_us + when(!launch_.pdl_early, overlap() * costs_.late_launch_us) +
                         costs_.first_lap * ring_bytes() / bytes_per_us();
    const double kernels =
        1 + overlap() + when(launch_.pdl_early, std::clamp(std::floor(room_) - 2, 0.0, 2.0));
    return sharp_max(costs_.handover_us + work, (start + work) / kernels);
  }

  Reads reads_of() const {
    const double reads = real(traits_.batch * steps_of(traits_)) / bytes_per_us();
    const int64_t raster_rows = raster_group() * tile_.block_m * launch_.cluster_m;
    const int64_t raster_groups = weights_stay_in_l2(traits_, device_) ? 1 : ceil_div(traits_.m, raster_rows);
    return {.tokens_us = reads * real(traits_.m) * tile_.token_boxes() * kStageBytes *
                         (1 + costs_.cost_of_token_row * tile_.block_m) / std::max(traits_.taps, 1),
            .weights_us = reads * real(traits_.n) * launch_.atom_bytes / 16 * real(raster_groups)};
  }

  double memory_us(const Reads& reads) const {
    const double again = when(!weights_stay_in_l2(traits_, device_),
                              costs_.drift * (1 - 1 / std::min(real(raster_group()), tiles_m_)));
    const double reads_us = reads.tokens_us + reads.weights_us * (1 + again);
    const double outputs = real(traits_.batch) * real(traits_.m) * real(traits_.n);
    const double writes_us =
        costs_.write_cost * outputs * core::element_bytes(traits_.out_type) / bytes_per_us();
    const double pause = costs_.handover_us + epilogue_us() + (1 - overlap()) * costs_.cold_start_us;
    return (reads_us + writes_us) *
               (1 + costs_.idle_sms * (1 - use_) + when(has_spare_room(), costs_.uneven_sms)) +
           costs_.idle_at_handover * pause * costs_.halving_ring_bytes /
               (costs_.halving_ring_bytes + ring_bytes());
  }

  std::array<double, kLaunchTraits> traits_of() const {
    const int cluster = launch_.cluster_ctas();
    return {when(launch_.pdl_early),
            when(room_ < 2),
            when(launch_.pdl_early && room_ < 2),
            when(launch_.idle_clusters > 0),
            when(load_ > 2),
            when(ctas_per_sm_ > 2),
            when(ctas_ <= device_.processors),
            when(load_ <= 0.5),
            1 - use_,
            when(rounds_ > 1),
            launch_.split_k - 1.0,
            tile_.k_slices - 1.0,
            when(tile_.warpgroups() == 1),
            launch_.cluster_m - 1.0,
            when(launch_.cluster_n > 1),
            when(cluster > 2),
            when(cluster > 1 && cluster % 2 == 1),
            1 - fill(),
            tile_.block_m / 128.0,
            1 - 1 / tiles_m_};
  }

  const HopperLaunch& launch_;
  const HopperKernel& tile_;
  const GemmTraits& traits_;
  const DeviceModel& device_;
  const HopperCosts& costs_;
  int ctas_per_sm_;
  int64_t tiles_;
  double tiles_m_;
  double ctas_;
  double rounds_;  // tiles of the busiest CTA
  int64_t tile_steps_;
  double first_lap_;  // stages
  double load_;       // CTAs for each SM
  double most_ = std::ceil(load_);
  double room_;  // how many such grids fit the SMs at once
  double use_;   // the share of the SMs' turns that have a tile
  double crowd_ = crowd_of_busiest_sm();
};

}  // namespace

double estimate_us(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device,
                   const HopperCosts& costs) {
  return Model(launch, traits, device, costs).estimate_us();
}

double estimate_us(const ConvertLaunch& launch, const HopperLaunch& gemm, const GemmTraits& traits,
                   const DeviceModel& device, const HopperCosts& costs) {
  const auto read = [&](const Converted& to, const OperandTraits& from, int64_t rows) {
    return when(to.present(),
                real(to.matrices) * real(rows) * real(core::bytes_of(from.format.element, traits.k)));
  };
  const double bytes =
      read(launch.a, traits.a, traits.m) + read(launch.w, traits.w, traits.n) + real(launch.bytes);
  return costs.convert_us + when(gemm.pdl_early, costs.early_convert_us) +
         costs.convert_room_us * gemm.shared_layout().bytes / device.shared_bytes_per_sm +
         bytes / (costs.convert_efficiency * 1e3 * device.memory_gbps);
}

}  // namespace lowmm::planning
