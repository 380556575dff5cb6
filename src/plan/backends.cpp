#include "plan/backends.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/group_table.hpp"
#include "plan/hopper_support.hpp"

namespace lowmm::planning {
namespace {

Schedules naive_schedules(const GemmTraits& traits) {
  if (traits.groups && traits.groups->list) return {};
  Schedule schedule = traits.groups ? with_group_table(traits) : Schedule{};
  schedule.launches.push_back({NaiveLaunch{}});
  return {schedule};
}

Schedules listed_by(BackendId backend, const GemmTraits& traits, const DeviceModel& device,
                    const Search& search) {
  const bool fuses = backend == BackendId::skinny || backend == BackendId::hopper;
  if (!fuses && (traits.fusion.has_prologue() || traits.fusion.has_epilogue())) return {};
  switch (device.has(backend) ? backend : BackendId::none) {
    case BackendId::skinny: return skinny_schedules(traits, device);
    case BackendId::cpu: return cpu_schedules(traits, device, search);
    case BackendId::hopper: return hopper_schedules(traits, device, search);
    case BackendId::portable: return portable_schedules(traits, device);
    case BackendId::naive: return naive_schedules(traits);
    default: return {};
  }
}

}  // namespace

Schedules schedules_on(BackendId backend, const GemmTraits& traits, const DeviceModel& device,
                       const Search& search) {
  Schedules all = listed_by(backend, traits, device, search);
  std::erase_if(all, [&](const Schedule& schedule) { return !search.admits(schedule); });
  std::ranges::stable_sort(all, {}, &Schedule::estimate_us);
  return all;
}

Schedules schedules(const GemmTraits& traits, const DeviceModel& device, const Search& search) {
  // Where the skinny back end does not pay, it is only listed, after the next one.
  BackendList backends = device.backends;
  if (backends[0] == BackendId::skinny && !skinny_pays(traits, device))
    backends[0] = std::exchange(backends[1], search.is_exhaustive() ? BackendId::skinny : BackendId::none);
  Schedules all;
  for (const BackendId backend : backends) {
    if (all.empty() || search.is_exhaustive())
      std::ranges::move(schedules_on(backend, traits, device, search), std::back_inserter(all));
  }
  return all;
}

int64_t workspace_bound(const GemmTraits& traits, const DeviceModel& device) {
  const int64_t portable = device.has(BackendId::portable) ? portable_workspace_bound(traits) : 0;
  const int64_t conversion = device.has(BackendId::hopper) ? conversion_bound(traits) : 0;
  const int64_t table = traits.w.stacked && traits.batch <= kMaxHopperGroups && device.has(BackendId::hopper)
                            ? with_group_table(traits).workspace.bytes()
                            : 0;
  return traits.groups ? portable + conversion : std::max({portable, conversion, table});
}

Schedule with_group_table(const GemmTraits& traits, int block_m) {
  Schedule schedule;
  const int64_t bytes = (traits.batch + 1) * int64_t{sizeof(core::GroupEntry)};
  schedule.launches.push_back({GroupTableLaunch{block_m}, schedule.workspace.take(bytes)});
  return schedule;
}

}  // namespace lowmm::planning
