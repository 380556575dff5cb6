// Planning is a pure function of a problem's traits and a device model.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "plan/schedule.hpp"

namespace lowmm::planning {

// The best schedule whose text has every word of `force`. Throws Error if there is none.
Schedule choose(const GemmTraits& traits, const DeviceModel& device, std::string_view force = {});

// Every schedule that choose() weighs, the best first.
std::vector<Schedule> candidates(const GemmTraits& traits, const DeviceModel& device);

// Quicker: it leaves out the Hopper schedules that cannot come first.
std::vector<Schedule> leading_candidates(const GemmTraits& traits, const DeviceModel& device);

// The most workspace, from an aligned start, that any schedule takes at this M or below.
size_t workspace_bound(const GemmTraits& traits, const DeviceModel& device);

}  // namespace lowmm::planning
