// Planning a convolution is a pure function of its traits and a device model.
#pragma once

#include <string_view>
#include <vector>

#include "plan/conv_schedule.hpp"

namespace lowmm::planning {

// The best schedule whose text has every word of `force`. Throws Error if there is none.
ConvSchedule choose(const ConvTraits& traits, const DeviceModel& device, std::string_view force = {});

// Every schedule that choose() weighs, the best first.
std::vector<ConvSchedule> candidates(const ConvTraits& traits, const DeviceModel& device);

}  // namespace lowmm::planning
