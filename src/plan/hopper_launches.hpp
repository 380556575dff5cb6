#pragma once

#include <functional>

#include "plan/device_model.hpp"
#include "plan/hopper_support.hpp"
#include "plan/search.hpp"

namespace lowmm::planning {

using LaunchVisitor = std::function<void(const HopperLaunch&)>;

// The legal launches of a kernel that takes the route. `expected` is the route's GEMM, with groups of rows as
// a dense batch of the expected size. The search can force stages, raster_group, tma_store and pdl_early.
void for_each_launch(const HopperKernel& kernel, const Route& route, const GemmTraits& expected,
                     const DeviceModel& device, const Search& search, const LaunchVisitor& visit);

// A few of those, by which to compare kernels: with no multicast, and with K whole or split to fill one wave.
void for_typical_launches(const HopperKernel& kernel, const Route& route, const GemmTraits& expected,
                          const DeviceModel& device, const LaunchVisitor& visit);

}  // namespace lowmm::planning
