#pragma once

#include <vector>

#include "plan/force.hpp"
#include "plan/grouped_traits.hpp"
#include "plan/schedule.hpp"

namespace lowmm::planning {

// What sets a convolution or a grouped call apart from the plain product of the same sizes.
struct Variation {
  HopperKernel::Source source = HopperKernel::matrices;
  int taps = 1;  // windows share their elements
  const GroupedTraits* groups = nullptr;
};

// "tiled ..." and "streaming ...". `force` can set stages, band and tma_store.
std::vector<Schedule> hopper_schedules(const GemmTraits& traits, const DeviceModel& device,
                                       const Force& force, const Variation& variation = {});

}  // namespace lowmm::planning
