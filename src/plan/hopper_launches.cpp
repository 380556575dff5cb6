// The legal launches of the Hopper kernels for a problem.
#include "plan/hopper_launches.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <utility>

#include "plan/hopper_cost.hpp"

namespace lowmm::planning {
namespace {

constexpr int kRasterRows = 2048;  // makes a wave's tiles about square
constexpr int kLeastStages = 3;
constexpr int kMostCtasPerSm = 3;
// Split-K partials that reuse the ring wait for the slowest CTA, so up to this size they get a buffer.
constexpr int kOwnPartialsBytes = 12 * 1024;

// Cluster shapes for multicast, in tiles along M and N. Only GEMMs that may_fill_waves() take the wide ones.
constexpr auto kClusters = std::to_array<std::pair<int, int>>(
    {{1, 1}, {2, 1}, {1, 2}, {1, 4}, {2, 2}, {3, 1}, {1, 3}, {4, 1}, {4, 2}, {2, 4}});
constexpr size_t kNarrowClusters = 5;
constexpr int kMostWideRounds = 2;  // wide clusters cannot reach every SM, which more waves would feel

// `uneven` leaves some CTAs with no share, which only the loader of plain matrices allows.
bool can_share(const HopperKernel& tile, int cluster_m, int cluster_n, const GemmTraits& traits,
               bool uneven) {
  if (cluster_m * cluster_n == 1) return true;
  if (tile.source == HopperKernel::halo && cluster_n > 1) return false;
  if (tile.ending == HopperKernel::gated && cluster_m > 2) return false;  // a share is whole runs
  if (tile.source == HopperKernel::transposed && tile.block_m % (64 * cluster_n) != 0) return false;
  if (tile.source >= HopperKernel::transposed_weights && tile.block_n % (64 * cluster_m) != 0) return false;
  // Quantized weights are the smaller part of a stage, and only some multicast shares would be aligned.
  if (tile.dequantizes() && (cluster_m > 1 && (cluster_n > 1 || tile.block_n % 128 != 0))) return false;
  const bool even = tile.block_n % (8 * cluster_m) == 0 && tile.block_m % (8 * cluster_n) == 0;
  return tile.may_multicast() && (even || uneven) && traits.m > int64_t{cluster_m - 1} * tile.block_m &&
         traits.n > int64_t{cluster_n - 1} * tile.block_n;
}

class Enumerator {
 public:
  Enumerator(const Route& route, const GemmTraits& expected, const DeviceModel& device, const Search& search,
             const LaunchVisitor& visit)
      : route_(route),
        groups_(route.traits.groups),
        traits_(expected),
        device_(device),
        visit_(visit),
        stages_(search.number("stages")),
        raster_group_(search.number("raster_group")),
        late_(search.number("pdl_early") == 0),
        tma_store_(expected.tma_store && search.number("tma_store") != 0) {}

  void add_kernel(const HopperKernel& tile, bool typical) {
    HopperLaunch launch{.kernel = &tile};
    launch.converted = route_.conversion.has_value();
    launch.upcasts = route_.upcasts;
    launch.gathers = traits_.fusion.gathers;
    launch.evict_first = traits_.decodes_layer() && !launch.converted;
    if (traits_.w.atom_bytes > 0) launch.atom_bytes = traits_.w.atom_bytes;
    launch.block_scales =
        tile.w_block_scales() > 0 &&
        (!tile.dequantizes() || (traits_.w.atom_bytes == 0 && scaled_along_k(traits_.w.format)));
    if (tile.loop == HopperKernel::fp4_fp8) launch.block_scales = scaled_along_k(traits_.a.format);
    if (groups_) launch.num_groups = static_cast<int>(route_.traits.batch);

    const bool fills = may_fill_waves(tile, route_.traits);
    const size_t shapes = typical ? 1 : fills ? kClusters.size() : kNarrowClusters;
    for (size_t shape = 0; shape < shapes; ++shape) {
      std::tie(launch.cluster_m, launch.cluster_n) = kClusters.at(shape);
      if (!can_share(tile, launch.cluster_m, launch.cluster_n, traits_, /*uneven=*/fills)) continue;
      // Clusters along N drift apart, and then each reads a group's weights from memory by itself.
      if (launch.cluster_n > 1 && route_.traits.groups_divide_m()) continue;
      // A short group that passes its expected size would leave most of a second cluster idle.
      if (launch.cluster_m > 1 && route_.traits.groups_divide_m() &&
          traits_.m < 2 * launch.cluster_m * tile.block_m)
        continue;
      const int sharers = launch.cluster_m * launch.cluster_n;
      const int64_t ctas = tiles_of(launch, traits_) * sharers;
      const int64_t most =
          std::min<int64_t>(tile.scheduling == HopperKernel::streaming ? kMaxClusterCtas / sharers : 1,
                            steps_of(traits_) / tile.k_slices);
      for (launch.split_k = 1; launch.split_k <= most; ++launch.split_k) {
        if (shape >= kNarrowClusters && ctas * launch.split_k > kMostWideRounds * device_.processors) break;
        if (launch.parts() > 1 && ctas * launch.split_k > tile.ctas_per_sm * device_.processors) break;
        if (!typical || launch.split_k == 1 || fills_wave(ctas, launch.split_k, most)) add_cluster(launch);
      }
    }
  }

 private:
  // Whether a further split of K, up to `most`, would put one more CTA on some SM.
  bool fills_wave(int64_t tiles, int split_k, int64_t most) const {
    const auto waves = [&](int split) {
      return ceil_div(tiles * split, std::max(reachable_sms(split, device_), 1));
    };
    return split_k == most || waves(split_k + 1) > waves(split_k);
  }

  // One launch for each count of CTAs that share an SM's memory.
  void add_cluster(HopperLaunch launch) {
    const HopperKernel& tile = launch.config();
    const int64_t tiles =
        most_tile_rows(route_.traits, tile.block_m * launch.cluster_m) * launch.tiles_along_n(traits_.n);
    const int raster_group = raster_group_.value_or(
        weights_stay_in_l2(traits_, device_) ? 1 : kRasterRows / (tile.block_m * launch.cluster_m));
    // The raster group is bounded by the full M, since a group may be taller than expected.
    const int64_t most_m = route_.traits.m;
    launch.raster_group =
        static_cast<int>(std::clamp<int64_t>(raster_group, 1, launch.tiles_along_m(most_m)));

    std::pair<int, int> last;  // stages and clusters
    for (int ctas_per_sm = 1; ctas_per_sm <= std::min(tile.ctas_per_sm, kMostCtasPerSm); ++ctas_per_sm) {
      // Under a cap on SMs each CTA counts as an SM, since nothing makes CTAs share one.
      const int slots = reachable_sms(launch.cluster_ctas(), device_) / launch.cluster_ctas() *
                        (device_.capped ? 1 : ctas_per_sm);
      // The split-K epilogue has one buffer, so a cluster takes one tile.
      if (slots == 0 || (launch.parts() > 1 && tiles > slots)) continue;
      launch.clusters = static_cast<int>(std::min<int64_t>(tiles, slots));
      const int64_t rounds = ceil_div(tiles, launch.clusters);
      launch.pace_cycles = pace_cycles(launch);
      // Only short grouped GEMMs take this epilogue unsplit: dense ones have K slices or split-K to choose.
      launch.split_k_epilogue =
          launch.parts() > 1 || (groups_ && rounds == 1 && tile.scheduling == HopperKernel::streaming &&
                                 tile.columns() <= kFewColumns);
      if (tile.ending == HopperKernel::gated && !tile.holds_pairs()) launch.split_k_epilogue = true;
      if (launch.split_k_epilogue && rounds > 1) continue;
      // A TMA store's box is 64 weights wide.
      launch.tma_store = tma_store_ && !launch.split_k_epilogue && tile.block_n >= 64;
      if (tile.ending != HopperKernel::plain && !launch.tma_store && !launch.split_k_epilogue) continue;
      if (!size_buffers(launch, rounds, ctas_per_sm) || std::pair(launch.stages, launch.clusters) == last)
        continue;
      last = {launch.stages, launch.clusters};
      // With pdl_early, the kernel after a grouped GEMM may read the same group values as constant, so they
      // must be constant here too. A short grouped GEMM is also slower with pdl_early.
      const bool is_short = tile.scheduling == HopperKernel::streaming && rounds <= 2;
      const bool may_be_early = !groups_ || (groups_->constant && !is_short);
      launch.pdl_early = true;
      launch.idle_clusters = idle_clusters(launch);
      if (may_be_early) visit_(launch);
      if (may_fill_waves(tile, route_.traits) && ctas_per_sm_of(launch, device_) == 1) {
        // In one wave the raster order only decides which tiles are neighbours, and either may be faster.
        HopperLaunch along_n = launch;
        along_n.raster_group = 1;
        if (rounds == 1 && launch.raster_group > 1 && !raster_group_) visit_(along_n);
        if (!late_) continue;  // no later kernel fits beside it, so pdl_early makes no difference
      }
      launch.pdl_early = false;
      launch.idle_clusters = 0;
      if (!may_be_early || is_short) visit_(launch);
    }
  }

  // What memory takes for one stage of all CTAs. Tiles along M share their weights.
  int pace_cycles(const HopperLaunch& launch) const {
    if (launch.config().scheduling != HopperKernel::streaming || !traits_.fusion.after_step) return 0;
    const int64_t tiles = std::min<int64_t>(launch.clusters, traits_.batch * launch.tiles_along_n(traits_.n));
    const int64_t bytes = tiles * launch.cluster_n * launch.split_k * launch.weight_bytes();
    return static_cast<int>(static_cast<double>(bytes) * device_.clock_ghz / device_.memory_gbps);
  }

  int idle_clusters(const HopperLaunch& launch) const {
    if (launch.config().scheduling != HopperKernel::streaming || device_.capped || groups_ ||
        ctas_per_sm_of(launch, device_) == 1)
      return 0;
    return std::max(reachable_sms(launch.cluster_ctas(), device_) / launch.cluster_ctas() - launch.clusters,
                    0);
  }

  // Divides one CTA's share of shared memory between the ring and the epilogue.
  bool size_buffers(HopperLaunch& launch, int64_t rounds, int ctas_per_sm) const {
    const HopperKernel& tile = launch.config();
    const int budget = std::min(device_.shared_bytes_per_cta,
                                device_.shared_bytes_per_sm / ctas_per_sm - kReservedSharedBytes);
    const auto fits = [&] { return launch.shared_layout().bytes <= budget; };
    const int64_t steps = ceil_div(steps_of(traits_), launch.split_k) * rounds;
    const int least = static_cast<int>(std::min<int64_t>(steps, kLeastStages));
    const int boxes =
        launch.tma_store
            ? std::min(tile.outputs().mma_tiles * ceil_div(tile.outputs().columns(), 64), kMaxStagingBuffers)
            : 1;
    launch.reuse_ring =
        rounds == 1 && (!launch.split_k_epilogue || launch.epilogue_bytes() > kOwnPartialsBytes);

    // Promotion leaves no registers to hold results, so there a buffer for each box is worth more than a
    // stage.
    const bool stores_first =
        launch.reuse_ring || (tile.loop == HopperKernel::promoted && tile.mma_tiles > 1 && !stages_);
    launch.staging = stores_first ? boxes : 1;
    const int most = std::clamp(budget / launch.stage_bytes(), least, kMaxStages);
    launch.stages = stages_.value_or(static_cast<int>(std::min<int64_t>(steps, most)));
    while (!stages_ && launch.stages > least && !fits()) --launch.stages;
    // A slot stays with one K slice, which could otherwise take an earlier lap's mbarrier phase for its own.
    if (launch.stages < steps) launch.stages -= launch.stages % tile.k_slices;
    // A loop may wait for its next stage before it frees the last, so each K slice needs two slots.
    if (launch.stages < steps && launch.stages < 2 * tile.k_slices) return false;
    if (launch.stages < least || launch.stages > kMaxStages || !fits()) return false;
    if (launch.upcasts && (rounds > 1 || launch.stages < steps)) return false;
    launch.staging = boxes;
    while (!fits()) launch.staging = launch.staging > 2 ? 2 : 1;
    return true;
  }

  const Route& route_;
  const std::optional<GroupTraits>& groups_;
  const GemmTraits& traits_;  // of a grouped GEMM: its expected dense batch
  const DeviceModel& device_;
  const LaunchVisitor& visit_;
  std::optional<int> stages_;  // forced
  std::optional<int> raster_group_;
  bool late_;
  bool tma_store_;
};

}  // namespace

void for_each_launch(const HopperKernel& kernel, const Route& route, const GemmTraits& expected,
                     const DeviceModel& device, const Search& search, const LaunchVisitor& visit) {
  Enumerator(route, expected, device, search, visit).add_kernel(kernel, /*typical=*/false);
}

void for_typical_launches(const HopperKernel& kernel, const Route& route, const GemmTraits& expected,
                          const DeviceModel& device, const LaunchVisitor& visit) {
  Enumerator(route, expected, device, Search(), visit).add_kernel(kernel, /*typical=*/true);
}

}  // namespace lowmm::planning
