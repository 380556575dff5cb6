#include "tune/problem.hpp"

#include <algorithm>

#include "plan/hopper_cost.hpp"
#include "plan/linear_schedules.hpp"
#include "plan/moe_schedules.hpp"
#include "tune/alternatives.hpp"
#include "tune/workload.hpp"

namespace lowmm::tune {
namespace {

using namespace planning;

// The part's GEMM, before any conversion.
GemmTraits gemm_in(const Request& request, const Schedule& schedule, int part) {
  if (const auto* layer = schedule.find<LinearLaunch>())
    return gemm_of(std::get<LinearTraits>(request.traits), layer->route);
  const auto* experts = schedule.find<MoeLaunch>();
  if (experts == nullptr) return std::get<GemmTraits>(request.traits);
  const auto& traits = std::get<MoeTraits>(request.traits);
  return part == 0 ? gate_up_of(traits, experts->route) : down_of(traits, experts->route);
}

// Finds the part's first Hopper launch, and the route that leads to it.
void add_launch(TimedPlan& plan, const Request& request, const Schedule& schedule, int part) {
  const auto is_down = [](const Launch& launch) {
    const auto* step = std::get_if<MoeLaunch>(&launch.kind);
    return step != nullptr && step->step == MoeLaunch::down;
  };
  Schedule own{.launches = schedule.launches};
  if (schedule.find<MoeLaunch>() != nullptr && part == 1) {
    own.launches.erase(own.launches.begin(), std::ranges::find_if(own.launches, is_down));
  } else {
    plan.overhead = schedule.overhead;
  }
  const auto* launch = own.find<HopperLaunch>();
  if (launch == nullptr) return;
  const ConvertLaunch* conversion = launch->converted ? own.find<ConvertLaunch>() : nullptr;
  for (const Route& route : hopper_routes(gemm_in(request, schedule, part))) {
    const bool converts_alike =
        route.conversion && conversion != nullptr
            ? route.conversion->kind == conversion->kind && route.conversion->bytes == conversion->bytes
            : !route.conversion && conversion == nullptr;
    if (!converts_alike || route.upcasts != launch->upcasts) continue;
    plan.launch = *launch;
    plan.traits = route.traits;
  }
}

}  // namespace

double Problem::best_us() const { return std::ranges::min_element(plans, {}, &TimedPlan::us)->us; }

double Problem::estimate_us(const TimedPlan& plan, const Costs& costs) const {
  if (!plan.launch) return 0;
  return planning::estimate_us(*plan.launch, plan.traits, device, costs) + plan.overhead.us(device, costs);
}

std::vector<Problem> problems_of(const SweepFile& sweep) {
  std::vector<Problem> problems;
  for (const TimedPart& part : sweep.parts) {
    const Workload workload(part.one, part.part, sweep.device);
    const Request request = workload.request();
    const std::vector<Alternative> listed = alternatives(request, part.part);
    Problem problem{part.one, part.part, sweep.device};
    for (const Alternative& each : listed) {
      const auto timing = std::ranges::find(part.timings, each.key, &Timing::key);
      if (timing == part.timings.end()) continue;
      problem.choice_timed |= &each == listed.data();
      TimedPlan& plan = problem.plans.emplace_back(TimedPlan{each.text, timing->us});
      add_launch(plan, request, each.schedule, part.part);
      plan.overhead.new_kernels = workload.has_neighbours() && !timing->shared ? 1.0 / workload.repeats() : 0;
    }
    if (problem.plans.size() > 1) problems.push_back(std::move(problem));
  }
  for (Problem& problem : problems) problem.weight = 1 / static_cast<double>(problems.size());
  return problems;
}

std::vector<std::span<const Problem>> by_case(std::span<const Problem> problems) {
  std::vector<std::span<const Problem>> cases;
  for (size_t start = 0, end = 1; start < problems.size(); ++end) {
    if (end < problems.size() && problems[end].one == problems[start].one &&
        problems[end].part > problems[end - 1].part)
      continue;
    cases.push_back(problems.subspan(start, end - start));
    start = end;
  }
  return cases;
}

}  // namespace lowmm::tune
