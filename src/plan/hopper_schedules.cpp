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

constexpr int kReservedSharedBytes = 1024;  // by the system, for each resident CTA
constexpr int64_t kMaxTiles = int64_t{1} << 30;

bool is_fp8(const Format& format) { return core::element_bytes(format.element) == 1; }
bool scaled_along_k(const Format& format) { return format.scaled && format.block_k != 0; }

// The kind of sums that the problem needs, if the Hopper kernels can take it at all.
std::optional<HopperKernel::Sums> sums_for(const GemmTraits& traits) {
  if (!core::is_16bit_or_fp8(traits.a.format) || !core::is_16bit_or_fp8(traits.w.format)) return {};
  const Format& a = traits.a.format;
  const Format& w = traits.w.format;
  if (!traits.a.tma || !traits.w.tma || std::min({traits.batch, traits.m, traits.n, traits.k}) == 0)
    return {};
  if (!is_fp8(a) || !is_fp8(w)) {
    return a.element == w.element ? std::optional(HopperKernel::direct) : std::nullopt;
  }
  if (scaled_along_k(w) && w.block_rows != 128) return {};
  const bool direct = traits.fast_accum && !scaled_along_k(a) && !scaled_along_k(w);
  return direct ? HopperKernel::direct : HopperKernel::promoted;
}

bool suits(const HopperKernel& tile, const GemmTraits& traits) {
  // One wgmma's sums take one weight scale.
  if (scaled_along_k(traits.w.format) && !tile.weights_on_rows && 128 % tile.columns != 0) return false;
  if (tile.family == HopperKernel::tiled) return traits.m > 32;
  // More padding than the next smaller tile would need only costs time, and so do many small tiles.
  return (tile.tokens() <= 16 || tile.tokens() < 2 * traits.m) &&
         (tile.tokens() == 128 || traits.m <= 4 * tile.tokens());
}

class Enumerator {
 public:
  Enumerator(const GemmTraits& traits, const DeviceModel& device, const Force& force)
      : traits_(traits),
        device_(device),
        force_(force),
        steps_(ceil_div(traits.k * core::element_bytes(traits.a.format.element), kStageBytes)) {}

  void add_kernel(int kernel) {
    constexpr std::array<std::pair<int, int>, 5> kShapes{{{1, 1}, {2, 1}, {1, 2}, {1, 4}, {2, 2}}};
    const HopperKernel& tile = kHopperKernels[kernel];
    const int max_split = tile.family == HopperKernel::streaming ? kMaxClusterCtas : 1;
    for (const auto& [cluster_m, cluster_n] : kShapes) {
      // Each CTA loads a share of a common tile, in whole 8-row swizzle atoms.
      if (tile.weights() % (8 * cluster_m) != 0 || tile.tokens() % (8 * cluster_n) != 0) continue;
      if (traits_.m <= tile.tokens() * (cluster_m - 1) || traits_.n <= tile.weights() * (cluster_n - 1))
        continue;
      if (cluster_m * cluster_n > 1 && tile.tokens() < 64) continue;

      for (int split = 1; split <= max_split && split <= steps_; ++split) {
        add_cluster({.kernel = kernel, .cluster_m = cluster_m, .cluster_n = cluster_n, .split = split});
      }
    }
  }

  std::vector<Schedule> take() { return std::move(schedules_); }

 private:
  void add_cluster(HopperLaunch launch) {
    const HopperKernel& tile = launch.config();
    if (launch.cluster_ctas() > std::min(kMaxClusterCtas, device_.processors)) return;
    const int64_t tiles_m = ceil_div(traits_.m, tile.tokens() * launch.cluster_m);
    const int64_t tiles_n = ceil_div(traits_.n, tile.weights() * launch.cluster_n);
    if (tiles_m > kMaxTiles / tiles_n / traits_.batch) return;
    const int64_t tiles = traits_.batch * tiles_m * tiles_n;

    const int band = force_.number("band").value_or(traits_.n * steps_ * kStageBytes <= device_.l2_bytes / 4
                                                        ? 1
                                                        : 2048 / (tile.tokens() * launch.cluster_m));
    launch.band = static_cast<int>(std::clamp<int64_t>(band, 1, tiles_m));

    
    launch.early = force_.number("early").value_or(1) != 0;
    launch.tma_store = traits_.tma_store && launch.split == 1 && force_.number("tma_store").value_or(1) != 0;

    int last_stages = 0;
    for (int residents = 1; residents <= std::min(tile.residents, 3); ++residents) {
      const int slots = device_.capped ? device_.processors / launch.cluster_ctas()
                                       : (device_.processors - device_.stranded_sms[launch.cluster_ctas()]) /
                                             launch.cluster_ctas() * residents;
      if (slots == 0) return;
      // The partial sums of a split have one buffer, so its clusters take one tile each.
      if (launch.split > 1 && tiles > slots) continue;
      if (tile.family == HopperKernel::streaming && tiles > 4 * slots && traits_.m > 128) continue;
      launch.clusters = static_cast<int>(std::min<int64_t>(tiles, slots));
      if (!size_ring(launch, ceil_div(tiles, launch.clusters), residents) || launch.stages == last_stages)
        continue;
      last_stages = launch.stages;
      launch.early = true;
      add(launch, band);
      if (tile.family == HopperKernel::streaming) {
        launch.early = false;
        add(launch, band);
      }
    }
  }

  // Gives the ring what the epilogue leaves of one CTA's share of shared memory.
  bool size_ring(HopperLaunch& launch, int64_t rounds, int residents) const {
    const HopperKernel& tile = launch.config();
    const int budget = std::min(device_.shared_bytes_per_cta,
                                device_.shared_bytes_per_sm / residents - kReservedSharedBytes);
    const auto fits = [&] { return launch.shared_layout().bytes <= budget; };
    const int64_t steps = ceil_div(steps_, launch.split) * rounds;
    const int chunks =
        launch.tma_store ? std::min(tile.slabs * ceil_div(tile.columns, 64), kMaxStagingBuffers) : 1;
    // Partial sums in the ring must wait for the slowest CTA, so small ones get a buffer of their own.
    launch.reuse_ring =
        rounds == 1 && (launch.split == 1 || launch.epilogue_bytes() > 8 * 1024 + 7 * kUnitBytes);

    launch.staging = launch.reuse_ring ? chunks : 1;
    const int least = static_cast<int>(std::min<int64_t>(steps, 3));
    if (const std::optional<int> stages = force_.number("stages")) {
      launch.stages = *stages;
    } else {
      launch.stages = static_cast<int>(std::min<int64_t>(steps, kMaxStages));
      while (launch.stages > least && !fits()) --launch.stages;
    }
    if (!force_.number("stages") && !launch.reuse_ring && tile.sums == HopperKernel::promoted &&
        tile.slabs == 2)
      launch.stages = least;
    if (launch.stages < least || launch.stages > kMaxStages || !fits()) return false;
    for (launch.staging = chunks; !fits();) launch.staging = launch.staging > 2 ? 2 : 1;
    return true;
  }

  void add(const HopperLaunch& launch, int band) {
    const HopperKernel& tile = launch.config();
    Schedule& schedule = schedules_.emplace_back();
    schedule.text = fmt::format(
        "{} tile={}x{} cluster={}x{} split={} stages={} ctas={} band={}  tma_store={:d} "
        "early={:d} ",
        tile.family == HopperKernel::tiled ? "tiled" : "streaming", tile.tokens(), tile.weights(),
        launch.cluster_m, launch.cluster_n, launch.split, launch.stages,
        launch.clusters * launch.cluster_ctas(), band, launch.tma_store, launch.early);
    schedule.launches = {launch};
    schedule.estimate_us = estimate_us(launch, traits_, device_);
  }

  const GemmTraits& traits_;
  const DeviceModel& device_;
  const Force& force_;
  int64_t steps_;  // stages in all of K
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
