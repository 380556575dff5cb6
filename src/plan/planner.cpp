#include "plan/planner.hpp"

#include <algorithm>
#include <utility>

#include "plan/backends.hpp"
#include "plan/hopper_routes.hpp"
#include "plan/hopper_schedules.hpp"
#include "plan/hopper_shortlist.hpp"
#include "plan/ranking.hpp"

namespace lowmm::planning {
namespace {

std::vector<Schedule> ranked(const GemmTraits& traits, const DeviceModel& device, const Force& force,
                             bool whole) {
  std::vector<Schedule> all;
  if (device.kind == Device::cpu) {
    append_ranked(all, cpu_schedules(traits, device));
  } else {
    append_ranked(all, hopper_schedules(traits, device, force, {}, whole ? SIZE_MAX : kShortlist));
    order_shortlist(all, traits, device);
    append_ranked(all, portable_schedules(traits, device));
    Schedule& naive = all.emplace_back();
    naive.text = "naive";
    naive.launches = {NaiveLaunch{}};
  }
  if (device.kind == Device::cuda && traits.room >= portable_workspace_bound(traits))
    std::erase_if(all, [&](const Schedule& schedule) { return schedule.workspace_bytes > traits.room; });
  return planned_for(traits, device, std::move(all));
}

}  // namespace

Schedule choose(const GemmTraits& traits, const DeviceModel& device, std::string_view force) {
  return first_admitted(force, "this problem", [&](const Force& wanted) {
    return ranked(traits, device, wanted, !wanted.admits_all());
  });
}

std::vector<Schedule> candidates(const GemmTraits& traits, const DeviceModel& device) {
  return ranked(traits, device, Force(), /*whole=*/true);
}

std::vector<Schedule> leading_candidates(const GemmTraits& traits, const DeviceModel& device) {
  return ranked(traits, device, Force(), /*whole=*/false);
}

size_t workspace_bound(const GemmTraits& traits, const DeviceModel& device) {
  if (device.kind == Device::cpu) return 0;
  return std::max<size_t>(portable_workspace_bound(traits),
                          device.hopper_kernels ? conversion_bound(traits, /*grouped=*/false) : 0);
}

}  // namespace lowmm::planning
