// Makes schedules of the Hopper kernels' legal launches: their estimates, and the launches around them.
#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <utility>

#include "plan/backends.hpp"
#include "plan/cost_terms.hpp"
#include "plan/hopper_cost.hpp"
#include "plan/hopper_launches.hpp"

namespace lowmm::planning {
namespace {

// Kernels. To weigh every launch of all would take longer than most GEMMs run.
constexpr size_t kShortlist = 5;
constexpr int64_t kMiddlingSize = 4096;

struct Weighed {
  HopperLaunch launch;
  double us = 0;
};

// A route's launches with their estimates: all that are legal, or the best alone. `usual` needs no new code.
std::vector<Weighed> weighed_launches(const Route& route, const DeviceModel& device, const Search& search,
                                      const HopperKernel* usual) {
  const GemmTraits expected = route.traits.groups_divide_m() ? route.traits.expected() : route.traits;
  const double saved_us = Overhead{.new_kernels = 1}.us(device);
  const auto rank = [&](const Weighed& one) { return one.us - when(one.launch.kernel == usual, saved_us); };
  const auto weigh = [&](const HopperLaunch& launch) {
    return Weighed{launch, estimate_us(launch, route.traits, device)};
  };

  std::vector<std::pair<double, const HopperKernel*>> kernels;
  for (const HopperKernel& kernel : hopper_kernels()) {
    if (takes(kernel, route, expected.m) && (device.is_built == nullptr || device.is_built(kernel)))
      kernels.emplace_back(HUGE_VAL, &kernel);
  }
  const bool shortlists = !search.is_exhaustive() && kernels.size() > kShortlist;
  if (shortlists) {
    for (auto& each : kernels) {
      for_typical_launches(*each.second, route, expected, device, [&](const HopperLaunch& launch) {
        each.first = std::min(each.first, rank(weigh(launch)));
      });
    }
    std::ranges::sort(kernels);
  }

  std::vector<Weighed> launches;
  const LaunchVisitor add = [&](const HopperLaunch& launch) {
    const Weighed one = weigh(launch);
    if (search.is_exhaustive() || launches.empty()) {
      launches.push_back(one);
    } else if (rank(one) < rank(launches.front())) {
      launches.front() = one;
    }
  };
  for (size_t i = 0; i < kernels.size() && (!shortlists || i < kShortlist || launches.empty()); ++i)
    for_each_launch(*kernels[i].second, route, expected, device, search, add);
  return launches;
}

// The projections of a layer gain from sharing a kernel. Each is planned alone, and knows only the others'
// tokens and formats. So all favour the kernel of one square of a middling size.
const HopperKernel* usual_kernel(Route route, const DeviceModel& device) {
  GemmTraits& square = route.traits;
  if (!square.decodes_layer() || square.fusion.activates) return nullptr;
  square.n = square.k = kMiddlingSize;
  square.tma_accumulates = false;
  square.fusion = {.after_step = square.a.format.scaled};
  const std::vector<Weighed> best = weighed_launches(route, device, Search(), nullptr);
  return best.empty() ? nullptr : best.front().launch.kernel;
}

Overhead overhead_of(const ConvertLaunch& launch, const GemmTraits& given) {
  const auto read = [&](const Converted& to, const OperandTraits& from, int64_t rows) {
    return when(to.present(),
                real(to.matrices) * real(rows) * real(core::bytes_of(from.format.element, given.k)));
  };
  return {.steps = 1,
          .bytes = read(launch.a, given.a, given.m) + read(launch.w, given.w, given.n) + real(launch.bytes)};
}

Schedules schedules_of(const Route& route, const GemmTraits& given, const DeviceModel& device,
                       const Search& search) {
  // The kernel scans the groups' values itself, unless they are ids.
  const bool table = given.groups && given.groups->kind == Groups::ids;
  Schedule start = table ? with_group_table(route.traits) : Schedule{};
  if (route.conversion) {
    start.launches.push_back({*route.conversion, start.workspace.take(route.conversion->bytes)});
    start.add(overhead_of(*route.conversion, given), device);
  }
  const HopperKernel* usual = usual_kernel(route, device);
  Schedules schedules;
  for (const auto& [launch, us] : weighed_launches(route, device, search, usual)) {
    Schedule& schedule = schedules.emplace_back(start);
    schedule.launches.push_back({launch});
    schedule.estimate_us += us;
    schedule.add({.new_kernels = when(given.decodes_layer() && launch.kernel != usual)}, device);
  }
  return schedules;
}

// The fallback runs only where the rowwise conversion has failed, so the two share the workspace. At small M
// the rowwise GEMM does not wait to hear of that, if the fallback can overwrite its output.
void append_fallback(Schedule& schedule, Schedule fallback, const GemmTraits& traits,
                     const DeviceModel& device) {
  if (traits.m > kSmallM || !traits.tma_store || traits.tma_accumulates) {
    std::get<HopperLaunch>(schedule.launches.back().kind).condition = LaunchCondition::if_rowwise;
    schedule.add({.skipped_launches = 1}, device);
  }
  for (Launch& launch : fallback.launches) {
    if (auto* conversion = std::get_if<ConvertLaunch>(&launch.kind))
      conversion->condition = LaunchCondition::unless_rowwise;
    if (auto* gemm = std::get_if<HopperLaunch>(&launch.kind)) {
      gemm->condition = LaunchCondition::unless_rowwise;
      gemm->idle_clusters = 0;
    }
    schedule.add({.skipped_launches = 1}, device);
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
      if (fallback) append_fallback(schedule, *fallback, traits, device);
      all.push_back(std::move(schedule));
    }
    if (!fallback) sure = all.size();
  }
  return all;
}

}  // namespace lowmm::planning
