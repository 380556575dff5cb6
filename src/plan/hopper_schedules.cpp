// Makes schedules of the Hopper kernels' legal launches: their estimates, and the launches around them.
#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "plan/backends.hpp"
#include "plan/hopper_cost.hpp"
#include "plan/hopper_launches.hpp"
#include "plan/hopper_shortlist.hpp"

namespace lowmm::planning {
namespace {

Schedule schedule_of(const Route& route, const GemmTraits& given, const HopperLaunch& launch,
                     double estimate_us) {
  // The kernel scans the groups' values itself, unless they are ids.
  const bool table = given.groups && given.groups->kind == Groups::ids;
  Schedule schedule = table ? with_group_table(route.traits) : Schedule{};
  if (route.conversion)
    schedule.launches.push_back({*route.conversion, schedule.workspace.take(route.conversion->bytes)});
  schedule.launches.push_back({launch});
  schedule.estimate_us = estimate_us;
  return schedule;
}

Schedules schedules_of(const Route& route, const GemmTraits& given, const DeviceModel& device,
                       const Search& search) {
  const GemmTraits expected = given.groups_divide_m() ? route.traits.expected() : route.traits;
  std::vector<const HopperKernel*> kernels;
  for (const HopperKernel& kernel : hopper_kernels()) {
    if (takes(kernel, route, expected.m) && (device.is_built == nullptr || device.is_built(kernel)))
      kernels.push_back(&kernel);
  }
  // The layers' model was fitted to neither MX nor FP32 operands.
  const bool in_layer = given.decodes_layer() && given.a.format.narrow_scale == DType::none &&
                        given.a.format.element != DType::f32 && route.loop != HopperKernel::microscaled;
  std::vector<std::pair<HopperLaunch, double>> launches;
  const LaunchVisitor weigh = [&](const HopperLaunch& launch) {
    double us = given.groups_divide_m() ? estimate_for_groups(launch, expected, given, device)
                : in_layer
                    ? estimate_in_layer(launch, expected, device)
                    : estimate_us(launch, expected, device, kFittedCosts[cost_set_of(launch, expected)]);
    if (route.conversion)
      us += estimate_us(*route.conversion, launch, given, device, kFittedCosts[cost_set_of(launch, given)]);
    if (search.is_exhaustive() || launches.empty()) {
      launches.emplace_back(launch, us);
    } else if (us < launches.front().second) {
      launches.front() = {launch, us};
    }
  };
  std::vector<const HopperKernel*> shortlist = kernels;
  if (!search.is_exhaustive()) keep_shortlist(shortlist, expected, device);
  for (const HopperKernel* kernel : shortlist)
    for_each_launch(*kernel, route, expected, device, search, weigh);
  // A short K, or a route's own rules, can leave every kernel of the shortlist without a legal launch.
  if (launches.empty() && shortlist.size() < kernels.size()) {
    for (const HopperKernel* kernel : kernels)
      for_each_launch(*kernel, route, expected, device, search, weigh);
  }

  Schedules schedules;
  for (const auto& [launch, us] : launches) schedules.push_back(schedule_of(route, given, launch, us));
  return schedules;
}

// The fallback runs only where the rowwise conversion has failed, so the two share the workspace. At small M
// the rowwise GEMM does not wait to hear of that, if the fallback can overwrite its output.
void append_fallback(Schedule& schedule, Schedule fallback, const GemmTraits& traits) {
  if (traits.m > kSmallM || !traits.tma_store || traits.tma_accumulates) {
    std::get<HopperLaunch>(schedule.launches.back().kind).condition = LaunchCondition::if_rowwise;
    schedule.estimate_us += kConditionalLaunchUs;
  }
  for (Launch& launch : fallback.launches) {
    if (auto* conversion = std::get_if<ConvertLaunch>(&launch.kind))
      conversion->condition = LaunchCondition::unless_rowwise;
    if (auto* gemm = std::get_if<HopperLaunch>(&launch.kind)) {
      gemm->condition = LaunchCondition::unless_rowwise;
      gemm->idle_clusters = 0;
    }
    schedule.estimate_us += kSkippedLaunchUs;
  }
  schedule.append(fallback, 0);
  if (fallback.workspace_bytes() > schedule.workspace_bytes()) schedule.workspace = fallback.workspace;
}

}  // namespace

Schedules hopper_schedules(const GemmTraits& traits, const DeviceModel& device, const Search& search) {
  Schedules all;
  size_t sure = 0;  // the first schedules, which cannot fail
  for (const Route& route : hopper_routes(traits)) {
    std::optional<Schedule> fallback;
    if (route.may_fail()) {
      if (sure == 0) break;
      fallback = std::ranges::min(std::span(all).first(sure), {}, &Schedule::estimate_us);
    }
    for (Schedule& schedule : schedules_of(route, traits, device, search)) {
      if (fallback) append_fallback(schedule, *fallback, traits);
      all.push_back(std::move(schedule));
    }
    if (!fallback) sure = all.size();
  }
  return all;
}

}  // namespace lowmm::planning
