// Each back end lists its legal schedules for a problem; the planner ranks them.
#pragma once

#include <cstddef>
#include <vector>

#include "plan/force.hpp"
#include "plan/schedule.hpp"

namespace lowmm::planning {

// "blocked", "dot" and "reference".
std::vector<Schedule> cpu_schedules(const GemmTraits& traits, const DeviceModel& device);

// "portable ...". Never empty.
std::vector<Schedule> portable_schedules(const GemmTraits& traits, const DeviceModel& device);
size_t portable_workspace_bound(const GemmTraits& traits);

// The CTAs that run at one time.
int64_t portable_slots(const GemmTraits& traits, const DeviceModel& device, const PortableTile& tile);

}  // namespace lowmm::planning
