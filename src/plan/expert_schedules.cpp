#include "plan/expert_schedules.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "plan/cost_terms.hpp"

namespace lowmm::planning {
namespace {

constexpr int kMostRoutedLogits = 8192;
constexpr int kMostCombinedChoices = 256;
constexpr int kMostRoutedTokens =
    4;  // with more, one GEMM starts late, and routing twice costs more than a launch

// With more, the other grouped kernels are faster.
constexpr int kMostTokensOnHopper = 8;
constexpr double kMostRows = 16;  // of an expert on average, beside the portable kernel

// A layer whose weights take less to read gains most from starting each kernel beside the one before it.
constexpr double kShortLayerUs = 24;

constexpr double kLatencyUs = 0.9;      // of a load of weights
constexpr double kTileStepUs = 0.016;   // of one tile, on an SM
constexpr double kColdStartUs = 5;      // of a kernel that found no room beside the one before it
constexpr double kCrowdingShare = 0.5;  // of the time, where two CTAs of one kernel come to share an SM

// The GEMM of one expert, as the dense skinny kernel would see it.
GemmTraits gemm_of(const MoeTraits& traits, bool first) {
  GemmTraits gemm = first ? traits.gate_up : traits.down;
  gemm.a =
      first ? traits.x : OperandTraits{.format = intermediate_format(traits.activations), .aligned = true};
  const Format format = row_format(traits.activations);
  if (!gemm.a.format.scaled && gemm.a.format != format) gemm.fusion.converts_to = format;
  gemm.fusion.activates = first;
  gemm.fusion.gated = first && traits.gated;
  gemm.fusion.interleaved = first && traits.interleaved;
  return gemm;
}

// The expected number of batches of at most `rows` rows, under even routing.
double expected_batches(const MoeTraits& traits, int rows) {
  const double chance = std::min(traits.chance(), 0.999);
  double share = std::pow(1 - chance, traits.tokens);  // of the experts that have `count` rows
  double each = 0;
  for (int count = 1; count <= traits.tokens && share > 0; ++count) {
    share *= chance / (1 - chance) * (traits.tokens - count + 1) / count;
    each += share * ceil_div(count, rows);
  }
  each = std::max(each, traits.tokens * chance / rows);
  return real(traits.routed_experts()) * each + (traits.slots - traits.top_k) * ceil_div(traits.tokens, rows);
}

bool is_short(const MoeTraits& traits, const DeviceModel& device) {
  const GemmTraits& gemm = traits.gate_up;
  const int64_t bytes = core::bytes_of(gemm.w.format.element, (gemm.n + traits.down.k) * gemm.k);
  return expected_batches(traits, traits.tokens) * real(bytes) <= kShortLayerUs * 1e3 * device.memory_gbps;
}

double estimate_us(const ExpertLaunch& launch, const MoeTraits& traits, const GemmTraits& gemm,
                   const DeviceModel& device) {
  const double matrices = expected_batches(traits, launch.combines ? 1 : launch.rows);
  const double tiles = matrices * real(gemm.n) / SkinnyLaunch::kTileRows;
  const double steps = tiles * real(ceil_div(gemm.k, SkinnyLaunch::step_depth(launch.loop)));
  const double ctas_per_sm = 1.0 * launch.ctas / device.processors;
  const double passes = std::ceil(tiles / launch.ctas / SkinnyLaunch::kWarps);
  const auto rounds = real(ceil_div(gemm.k, launch.panel_blocks * SkinnyLaunch::kBlockDepth));
  const double fillings = rounds > 1 ? rounds * passes : 1 + matrices / launch.ctas;
  const double memory_us = steps * launch.slot_bytes / (1e3 * device.memory_gbps);
  const double waits_us = steps / launch.ctas / SkinnyLaunch::kWarps / launch.ring_depth * kLatencyUs;
  const double compute_us = steps / device.processors * kTileStepUs;
  const bool leaves_room = ctas_per_sm == 1;
  const bool overlaps = leaves_room && launch.combined && is_short(traits, device);
  return soft_max({memory_us, waits_us, compute_us}) * (1 + when(leaves_room && !overlaps, kCrowdingShare)) +
         (fillings * kSkinnyPanelUs + passes * kSkinnyPassUs) / ctas_per_sm + when(!overlaps, kColdStartUs) +
         Overhead{.steps = when(!launch.combined, 0.5)}.us(device);
}

// Gives the panel what the rest leaves, in equal rounds. False if that is nothing.
bool size_panel(ExpertLaunch& launch, int64_t k, const DeviceModel& device) {
  const bool halves = shares_sm(device);
  const int budget =
      halves ? device.shared_bytes_per_sm / 2 - kReservedSharedBytes : device.shared_bytes_per_cta;
  const auto blocks = static_cast<int>(ceil_div(k, SkinnyLaunch::kBlockDepth));
  const int most = budget / (launch.rows * 2 * SkinnyLaunch::kBlockDepth);
  launch.panel_blocks = std::min(blocks, most);
  while (launch.panel_blocks > 0 && launch.used_bytes() > budget) --launch.panel_blocks;
  if (launch.panel_blocks == 0) return false;
  launch.panel_blocks = ceil_div(blocks, ceil_div(blocks, launch.panel_blocks));
  launch.shared_bytes = std::max(launch.used_bytes(), halves ? device.shared_bytes_per_sm / 3 : 0);
  return true;
}

// A launch with its kernel chosen.
std::optional<ExpertLaunch> kernel_for(const MoeTraits& traits, const GemmTraits& gemm, MoeRoute route) {
  const bool combined = route.kind == MoeRoute::skinny_combined;
  const std::optional<SkinnyLaunch> dense = skinny_kernel_for(gemm);
  if (!dense || gemm.n % SkinnyLaunch::kTileRows != 0 || gemm.batch > ExpertLaunch::kMostExperts ||
      traits.choices() > (combined ? kMostCombinedChoices : ExpertLaunch::kMostChoices) ||
      (combined && traits.slots > SkinnyLaunch::kMostPanelRows))
    return {};
  const auto choices = static_cast<int>(traits.choices());
  return ExpertLaunch{
      .loop = dense->loop,
      .mma_type = dense->mma_type,
      .group_scales = dense->group_scales,
      .combined = combined,
      .combines = combined && !gemm.fusion.activates,
      .slot_bytes = dense->slot_bytes,
      .scratch_bytes = 4 * static_cast<int>(gemm.batch) + 8 * choices +
                       (route.routes ? traits.tokens * router_bytes(traits.scored_experts) : 0)};
}

}  // namespace

Schedules expert_schedules(const MoeTraits& traits, MoeRoute route, bool first, const DeviceModel& device,
                           const Search& search) {
  const GemmTraits gemm = gemm_of(traits, first);
  const std::optional<ExpertLaunch> kernel = kernel_for(traits, gemm, route);
  if (!kernel || !device.has(BackendId::skinny)) return {};
  ExpertLaunch launch = *kernel;
  Schedules all;
  for (const int rows : {2, 4, SkinnyLaunch::kMostTokens}) {
    launch.rows = launch.combines ? traits.slots : std::min(rows, traits.tokens);
    const int64_t begun = std::min(gemm.batch, traits.choices());
    const int64_t batches =
        launch.combines ? traits.tokens : begun + (traits.choices() - begun) / launch.rows;
    const int most_per_sm = shares_sm(device) && !device.capped ? 2 : 1;
    for (int ctas_per_sm = 1; ctas_per_sm <= most_per_sm; ++ctas_per_sm) {
      launch.ctas = ctas_per_sm * device.processors;
      launch.batches = static_cast<int>(ceil_div(batches, launch.ctas)) + 1;
      for (launch.ring_depth = 2; launch.ring_depth <= ExpertLaunch::kMostRingDepth; ++launch.ring_depth) {
        if (size_panel(launch, gemm.k, device))
          all.push_back({.launches = {{launch}}, .estimate_us = estimate_us(launch, traits, gemm, device)});
      }
    }
    if (launch.combines || rows >= traits.tokens) break;
  }
  std::erase_if(all, [&](const Schedule& schedule) { return !search.admits(schedule); });
  std::ranges::stable_sort(all, {}, &Schedule::estimate_us);
  return all;
}

bool experts_skinny_pays(const MoeTraits& traits, const DeviceModel& device) {
  if (device.has(BackendId::hopper)) return traits.tokens <= kMostTokensOnHopper;
  return traits.tokens * traits.chance() <= kMostRows;
}

bool routes_in_skinny_kernels(const MoeTraits& traits) {
  return traits.from_logits && traits.tokens <= kMostRoutedTokens &&
         traits.tokens * traits.scored_experts <= kMostRoutedLogits;
}

}  // namespace lowmm::planning
