#pragma once

#include <vector>

#include "plan/device_model.hpp"
#include "plan/force.hpp"
#include "plan/grouped_traits.hpp"
#include "plan/hopper_launch.hpp"
#include "plan/hopper_routes.hpp"

namespace lowmm::planning {

// What sets a convolution or a grouped call apart from the plain product of the same sizes.
struct Variation {
  HopperKernel::Source source = HopperKernel::matrices;
  int taps = 1;  // windows share their elements
  const GroupedTraits* groups = nullptr;
};

bool has_countable_tiles(const GemmTraits& traits, const Variation& variation);

// `traits` are those that the route's product sees, with the expected sizes of any groups.
std::vector<HopperLaunch> hopper_launches(const Route& route, const GemmTraits& traits,
                                          const DeviceModel& device, const Force& force,
                                          const Variation& variation);

}  // namespace lowmm::planning
