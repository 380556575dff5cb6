// What the cost model lacks for groups of rows: their sizes are not known, and other kernels surround them.
#pragma once

#include <cstdint>

#include "plan/device_model.hpp"
#include "plan/hopper_launch.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

// `expected` has a matrix for each group, none of which has more than `most_rows`.
double estimate_for_groups(const HopperLaunch& launch, const GemmTraits& expected, int64_t most_rows,
                           const DeviceModel& device);

}  // namespace lowmm::planning
