#include "plan/planner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "lowmm/error.hpp"
#include "plan/backends.hpp"
#include "plan/force.hpp"
#include "plan/hopper_routes.hpp"
#include "plan/hopper_schedules.hpp"

namespace lowmm::planning {
namespace {

// Estimates rank the schedules of one kind; the kinds have a fixed order.
void append_ranked(std::vector<Schedule>& all, std::vector<Schedule> more) {
  std::ranges::stable_sort(more, {}, &Schedule::estimate_us);
  std::ranges::move(more, std::back_inserter(all));
}

std::vector<Schedule> ranked(const GemmTraits& traits, const DeviceModel& device, const Force& force) {
  std::vector<Schedule> all;
  if (device.kind == Device::cpu) {
    append_ranked(all, cpu_schedules(traits, device));
  } else {
    append_ranked(all, hopper_schedules(traits, device, force));
    append_ranked(all, portable_schedules(traits, device));
    Schedule& naive = all.emplace_back();
    naive.text = "naive";
    naive.launches = {NaiveLaunch{}};
  }
  if (device.kind == Device::cuda && traits.room >= portable_workspace_bound(traits, device))
    std::erase_if(all, [&](const Schedule& schedule) { return schedule.workspace_bytes > traits.room; });
  for (Schedule& schedule : all) {
    schedule.traits = traits;
    schedule.device = device;
  }
  return all;
}

}  // namespace

Schedule choose(const GemmTraits& traits, const DeviceModel& device, std::string_view force) {
  const Force wanted(force);
  for (Schedule& schedule : ranked(traits, device, wanted)) {
    if (wanted.admits(schedule.text)) return std::move(schedule);
  }
  throw Error(Error::value, "plan",
              fmt::format("'{}' matches no plan that is legal for this problem, such as '{}'", force,
                          candidates(traits, device).front().text));
}

std::vector<Schedule> candidates(const GemmTraits& traits, const DeviceModel& device) {
  return ranked(traits, device, Force());
}

size_t workspace_bound(const GemmTraits& traits, const DeviceModel& device) {
  if (device.kind == Device::cpu) return 0;
  return std::max<size_t>(portable_workspace_bound(traits, device),
                          device.hopper_kernels ? conversion_bound(traits) : 0);
}

}  // namespace lowmm::planning
