#include "plan/backends.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "core/group_table.hpp"
#include "plan/cost_terms.hpp"
#include "plan/general_route.hpp"
#include "plan/hopper_support.hpp"
#include "plan/route_times.hpp"
#include "plan/route_workspace.hpp"
#include "plan/thin_schedules.hpp"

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

Schedules admitted(Schedules all, const Search& search) {
  std::erase_if(all, [&](const Schedule& schedule) { return !search.admits(schedule); });
  std::ranges::stable_sort(all, {}, &Schedule::estimate_us);
  return all;
}

// The general route leads to the fastest back end for many tokens.
BackendId tuned_backend(const DeviceModel& device) {
  return device.has(BackendId::hopper) ? BackendId::hopper : BackendId::portable;
}

Schedules with_routes(BackendId backend, const GemmTraits& traits, const DeviceModel& device,
                      const Search& search) {
  Schedules all = listed_by(backend, traits, device, search);
  if (device.kind == Device::cuda) {
    for (Schedule& each : all)
      each.estimate_us += when(traits.out_transposed, single_stores_us(traits, device, backend));
  }
  if (backend == BackendId::portable)
    std::ranges::move(thin_schedules(traits, device), std::back_inserter(all));
  const bool forced_portable = backend == BackendId::portable && search.is_forced() && !traits.groups;
  if (backend == tuned_backend(device) || forced_portable) {
    double best_us = HUGE_VAL;
    for (const Schedule& each : all) best_us = std::min(best_us, each.estimate_us);
    const Schedules routed = routed_schedules(backend, traits, device, search, best_us);
    all.insert(all.begin(), routed.begin(), routed.end());  // a list's estimates are all 0
  }
  return admitted(std::move(all), search);
}

}  // namespace

Schedules schedules_on(BackendId backend, const GemmTraits& traits, const DeviceModel& device,
                       const Search& search) {
  return admitted(listed_by(backend, traits, device, search), search);
}

Schedules schedules(const GemmTraits& traits, const DeviceModel& device, const Search& search) {
  // Where the skinny back end does not pay, it is only listed, after the next one, unless Hopper has no
  // kernel for the pair.
  BackendList backends = device.backends;
  const bool fuses = traits.fusion.has_prologue() || traits.fusion.has_epilogue();
  if (backends[0] == BackendId::skinny && !skinny_pays(traits, device) &&
      (fuses || !hopper_routes(traits).empty()))
    backends[0] = std::exchange(backends[1], search.is_exhaustive() ? BackendId::skinny : BackendId::none);
  Schedules all;
  for (const BackendId backend : backends) {
    // The portable kernel reads any operand as it is, which may be quicker than to rewrite it.
    const bool competes = backend == BackendId::portable && !all.empty() && is_routed(all.front());
    if (!all.empty() && !search.is_exhaustive() && !competes) continue;
    Schedules more = with_routes(backend, traits, device, search);
    if (competes && !search.is_exhaustive() && !more.empty() &&
        more.front().estimate_us < all.front().estimate_us)
      all.clear();
    std::ranges::move(more, std::back_inserter(all));
  }
  return all;
}

int64_t workspace_bound(const GemmTraits& traits, const DeviceModel& device) {
  const int64_t portable = device.has(BackendId::portable) ? portable_workspace_bound(traits) : 0;
  const int64_t conversion = device.has(BackendId::hopper) ? conversion_bound(traits) : 0;
  return std::max({traits.groups ? portable + conversion : std::max(portable, conversion),
                   routed_workspace_bound(tuned_backend(device), traits, device),
                   thin_workspace_bound(traits, device)});
}

Schedule with_group_table(const GemmTraits& traits, int block_m) {
  Schedule schedule;
  const int64_t bytes = (traits.batch + 1) * int64_t{sizeof(core::GroupEntry)};
  schedule.launches.push_back({GroupTableLaunch{block_m}, schedule.workspace.take(bytes)});
  return schedule;
}

}  // namespace lowmm::planning
