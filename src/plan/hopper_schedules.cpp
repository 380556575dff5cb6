// Makes schedules of the legal launches: their texts and estimates, and the conversions around them.
#include "plan/hopper_schedules.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "plan/hopper_cost.hpp"
#include "plan/hopper_group_cost.hpp"

namespace lowmm::planning {
namespace {

std::string text_of(const HopperLaunch& launch) {
  const HopperKernel& tile = launch.config();
  std::string text = fmt::format(
      "{} tile={}x{} cluster={}x{} split={} stages={} ctas={} band={} tma_store={:d} early={:d}",
      tile.family == HopperKernel::tiled ? "tiled" : "streaming", tile.block_m(), tile.block_n(),
      launch.cluster_m, launch.cluster_n, launch.split_k, launch.stages,
      launch.clusters * launch.cluster_ctas(), launch.raster_group, launch.tma_store, launch.pdl_early);
  if (tile.family == HopperKernel::streaming) text += fmt::format(" teams={}", tile.k_slices);
  return text;
}

std::vector<Schedule> schedules_of(const Route& route, const GemmTraits& given, const DeviceModel& device,
                                   const Force& force, const Variation& variation, size_t most) {
  GemmTraits seen = route.traits;
  const bool groups_divide_m = variation.groups != nullptr && variation.groups->axis == Groups::m;
  if (groups_divide_m) {
    const GemmTraits expected = variation.groups->expected_gemm();
    seen.batch = expected.batch;
    seen.m = expected.m;
  }
  const std::vector<HopperLaunch> launches = hopper_launches(route, seen, device, force, variation);
  std::vector<std::pair<double, const HopperLaunch*>> estimates;
  estimates.reserve(launches.size());
  for (const HopperLaunch& launch : launches) {
    double us = groups_divide_m ? estimate_for_groups(launch, seen, variation.groups->gemm.m, device)
                                : estimate_us(launch, seen, device, variation.taps,
                                              kFittedCosts[cost_set_of(launch, seen)]);
    if (route.conversion)
      us += estimate_us(*route.conversion, launch, given, device, kFittedCosts[cost_set_of(launch, given)]);
    estimates.emplace_back(us, &launch);
  }
  if (estimates.size() > most) {
    std::ranges::partial_sort(estimates, estimates.begin() + static_cast<ptrdiff_t>(most));
    estimates.resize(most);
  }

  std::vector<Schedule> schedules;
  for (const auto& [us, launch] : estimates) {
    Schedule& schedule = schedules.emplace_back();
    schedule.text = text_of(*launch);
    schedule.estimate_us = us;
    if (route.conversion) {
      schedule.launches.emplace_back(*route.conversion);
      schedule.workspace_bytes = route.conversion->bytes;
    }
    schedule.launches.emplace_back(*launch);
  }
  return schedules;
}

// The second product runs only where the fold has failed, so they share the workspace. With few tokens the
// first does not wait to hear of that, if the second can overwrite its output.
void append_fallback(Schedule& schedule, Schedule fallback, const GemmTraits& traits) {
  if (traits.m > kFewTokens || !traits.tma_store) {
    std::get<HopperLaunch>(schedule.launches.back()).condition = LaunchCondition::if_rowwise;
    schedule.estimate_us += kConditionalLaunchUs;
  }
  for (Launch& launch : fallback.launches) {
    if (auto* conversion = std::get_if<ConvertLaunch>(&launch))
      conversion->condition = LaunchCondition::unless_rowwise;
    if (auto* gemm = std::get_if<HopperLaunch>(&launch)) {
      gemm->condition = LaunchCondition::unless_rowwise;
      gemm->idle_clusters = 0;
    }
    schedule.launches.push_back(launch);
    schedule.estimate_us += kSkippedLaunchUs;
  }
  schedule.workspace_bytes = std::max(schedule.workspace_bytes, fallback.workspace_bytes);
}

}  // namespace

std::vector<Schedule> hopper_schedules(const GemmTraits& traits, const DeviceModel& device,
                                       const Force& force, const Variation& variation, size_t most) {
  if (!device.hopper_kernels || !has_countable_tiles(traits, variation)) return {};
  const std::vector<Route> routes = hopper_routes(traits, /*grouped=*/variation.groups != nullptr);
  std::vector<Schedule> all;
  for (const Route& route : routes) {
    std::optional<Schedule> fallback;
    if (route.is_rowwise()) {
      if (all.empty()) break;
      fallback = *std::ranges::min_element(all, {}, &Schedule::estimate_us);
    }
    for (Schedule& schedule : schedules_of(route, traits, device, force, variation, most)) {
      if (fallback) append_fallback(schedule, *fallback, traits);
      if (route.conversion || routes.size() > 1) schedule.text += fmt::format(" convert={}", route.name);
      all.push_back(std::move(schedule));
    }
  }
  return all;
}

}  // namespace lowmm::planning
