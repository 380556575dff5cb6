#pragma once

#include "plan/device_model.hpp"
#include "plan/hopper_launch.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

// The time of one launch in a chain of them, with cold operands.
double estimate_us(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device);

}  // namespace lowmm::planning
