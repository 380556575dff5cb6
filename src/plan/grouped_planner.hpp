// As planner.hpp, for grouped calls.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "plan/grouped_schedule.hpp"

namespace lowmm::planning {

GroupedSchedule choose(const GroupedTraits& traits, const DeviceModel& device, std::string_view force = {});
std::vector<GroupedSchedule> candidates(const GroupedTraits& traits, const DeviceModel& device);

// The most that any schedule takes with these groups, at this extent or below.
size_t workspace_bound(const GroupedTraits& traits, const DeviceModel& device);

}  // namespace lowmm::planning
