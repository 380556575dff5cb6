// The legal launches of the Hopper kernels for a problem.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "plan/backends.hpp"
#include "plan/hopper_cost.hpp"

namespace lowmm::planning {
namespace {

constexpr int64_t kMaxTiles = int64_t{1} << 30;
constexpr int kBandTokens = 2048;  // makes a wave's tiles about square
constexpr int kLeastStages = 3;
constexpr int kMostResidents = 3;
// Partial sums that reuse the ring wait for the slowest CTA, so up to this size they get a buffer.
constexpr int kOwnPartialsBytes = 12 * 1024;

bool is_fp8(const Format& format) { return core::element_bytes(format.element) == 1; }

// The kind of sums that the problem needs, if the Hopper kernels can take it at all.
std::optional<HopperKernel::Sums> sums_for(const GemmTraits& traits) {
  const Format& a = traits.a.format;
  const Format& w = traits.w.format;
  if (!core::is_16bit_or_fp8(a) || !core::is_16bit_or_fp8(w) || !traits.a.tma || !traits.w.tma) return {};
  if (std::min({traits.batch, traits.m, traits.n, traits.k}) == 0) return {};
  // No tile is smaller than 8 by 64, so tiles can then be counted in 32 bits.
  if (ceil_div(traits.m, 8) > kMaxTiles / ceil_div(traits.n, 64) / traits.batch) return {};
  if (!is_fp8(a) || !is_fp8(w))
    return a.element == w.element ? std::optional(HopperKernel::direct) : std::nullopt;
  if (scaled_along_k(w) && w.block_rows != 128) return {};
  const bool direct = traits.fast_accum && !scaled_along_k(a) && !scaled_along_k(w);
  return direct ? HopperKernel::direct : HopperKernel::promoted;
}

bool suits(const HopperKernel& tile, const GemmTraits& traits) {
  // A tile's sums take one block scale of the weights.
  if (scaled_along_k(traits.w.format) && 128 % tile.weights() != 0) return false;
  if (tile.family == HopperKernel::tiled) return traits.m > 32;
  // More padding than the next smaller tile would need only costs time, and so do many small tiles.
  return (tile.tokens() <= 16 || tile.tokens() < 2 * traits.m) &&
         (tile.tokens() == 128 || traits.m <= int64_t{4} * tile.tokens());
}

// Each CTA loads a share of a common tile, in whole swizzle atoms of 8 rows.
bool can_share(const HopperKernel& tile, int cluster_m, int cluster_n, const GemmTraits& traits) {
  if (cluster_m * cluster_n == 1) return true;
  return tile.tokens() >= 64 && tile.weights() % (8 * cluster_m) == 0 &&
         tile.tokens() % (8 * cluster_n) == 0 && traits.m > int64_t{cluster_m - 1} * tile.tokens() &&
         traits.n > int64_t{cluster_n - 1} * tile.weights();
}

class Enumerator {
 public:
  Enumerator(const GemmTraits& traits, const DeviceModel& device, const Force& force)
      : traits_(traits),
        device_(device),
        stages_(force.number("stages")),
        band_(force.number("band")),
        tma_store_(traits.tma_store && force.number("tma_store") != 0) {}

  void add_kernel(int kernel) {
    constexpr std::array<std::pair<int, int>, 5> kClusters{{{1, 1}, {2, 1}, {1, 2}, {1, 4}, {2, 2}}};
    const HopperKernel& tile = kHopperKernels[kernel];
    for (const auto& [cluster_m, cluster_n] : kClusters) {
      if (!can_share(tile, cluster_m, cluster_n, traits_)) continue;
      const int most = tile.family == HopperKernel::streaming ? kMaxClusterCtas / (cluster_m * cluster_n) : 1;
      for (int split = 1; split <= most && split <= steps_of(traits_); ++split) {
        add_cluster({.kernel = kernel, .cluster_m = cluster_m, .cluster_n = cluster_n, .split = split});
      }
    }
  }

  std::vector<Schedule> take() { return std::move(schedules_); }

 private:
  // One launch for each count of CTAs that share an SM's memory.
  void add_cluster(HopperLaunch launch) {
    const HopperKernel& tile = launch.config();
    const int64_t tiles = tiles_of(launch, traits_);
    const int band = band_.value_or(
        weights_stay_in_l2(traits_, device_) ? 1 : kBandTokens / (tile.tokens() * launch.cluster_m));
    launch.band = static_cast<int>(std::clamp<int64_t>(band, 1, launch.tiles_along_m(traits_.m)));
    launch.tma_store = tma_store_ && launch.split == 1;

    std::pair<int, int> last;  // stages and clusters
    for (int residents = 1; residents <= std::min(tile.residents, kMostResidents); ++residents) {
      // Under a cap each CTA counts as an SM, since nothing makes CTAs share one.
      const int slots =
          reachable_sms(launch, device_) / launch.cluster_ctas() * (device_.capped ? 1 : residents);
      // The partial sums of a split have one buffer, so its clusters take one tile each.
      if (slots == 0 || (launch.split > 1 && tiles > slots)) continue;
      launch.clusters = static_cast<int>(std::min<int64_t>(tiles, slots));
      const int64_t rounds = ceil_div(tiles, launch.clusters);
      if (!size_buffers(launch, rounds, residents) || std::pair(launch.stages, launch.clusters) == last)
        continue;
      last = {launch.stages, launch.clusters};
      launch.early = true;
      add(launch);
      launch.early = false;
      if (tile.family == HopperKernel::streaming && rounds <= 2) add(launch);
    }
  }

  // Divides one CTA's share of shared memory between the ring and the epilogue.
  bool size_buffers(HopperLaunch& launch, int64_t rounds, int residents) const {
    const HopperKernel& tile = launch.config();
    const int budget = std::min(device_.shared_bytes_per_cta,
                                device_.shared_bytes_per_sm / residents - kReservedSharedBytes);
    const auto fits = [&] { return launch.shared_layout().bytes <= budget; };
    const int64_t steps = ceil_div(steps_of(traits_), launch.split) * rounds;
    const int least = static_cast<int>(std::min<int64_t>(steps, kLeastStages));
    const int boxes =
        launch.tma_store ? std::min(tile.slabs * ceil_div(tile.columns, 64), kMaxStagingBuffers) : 1;
    launch.reuse_ring = rounds == 1 && (launch.split == 1 || launch.epilogue_bytes() > kOwnPartialsBytes);

    // Promotion leaves no registers to hold results, so there a buffer for each box is worth more than a
    // stage.
    const bool stores_first =
        launch.reuse_ring || (tile.sums == HopperKernel::promoted && tile.slabs > 1 && !stages_);
    launch.staging = stores_first ? boxes : 1;
    launch.stages = stages_.value_or(static_cast<int>(std::min<int64_t>(steps, kMaxStages)));
    while (!stages_ && launch.stages > least && !fits()) --launch.stages;
    if (launch.stages < least || launch.stages > kMaxStages || !fits()) return false;
    launch.staging = boxes;
    while (!fits()) launch.staging = launch.staging > 2 ? 2 : 1;
    return true;
  }

  void add(const HopperLaunch& launch) {
    const HopperKernel& tile = launch.config();
    Schedule& schedule = schedules_.emplace_back();
    schedule.text = fmt::format(
        "{} tile={}x{} cluster={}x{} split={} stages={} ctas={} band={} tma_store={:d} early={:d}",
        tile.family == HopperKernel::tiled ? "tiled" : "streaming", tile.tokens(), tile.weights(),
        launch.cluster_m, launch.cluster_n, launch.split, launch.stages,
        launch.clusters * launch.cluster_ctas(), launch.band, launch.tma_store, launch.early);
    schedule.launches = {launch};
    schedule.estimate_us = estimate_us(launch, traits_, device_);
  }

  const GemmTraits& traits_;
  const DeviceModel& device_;
  std::optional<int> stages_;  // forced
  std::optional<int> band_;
  bool tma_store_;
  std::vector<Schedule> schedules_;
};

}  // namespace

std::vector<Schedule> hopper_schedules(const GemmTraits& traits, const DeviceModel& device,
                                       const Force& force) {
  const std::optional<HopperKernel::Sums> sums = sums_for(traits);
  if (!device.hopper_kernels || !sums) return {};
  Enumerator enumerator(traits, device, force);
  for (size_t kernel = 0; kernel < kHopperKernels.size(); ++kernel) {
    const HopperKernel& tile = kHopperKernels[kernel];
    if (tile.sums == *sums && suits(tile, traits)) enumerator.add_kernel(static_cast<int>(kernel));
  }
  return enumerator.take();
}

}  // namespace lowmm::planning
