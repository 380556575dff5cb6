#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "plan/force.hpp"
#include "plan/hopper_launches.hpp"
#include "plan/schedule.hpp"

namespace lowmm::planning {

// "tiled ..." and "streaming ...". `force` can set stages, band, tma_store and early. Of each route only the
// `most` least estimates are listed.
std::vector<Schedule> hopper_schedules(const GemmTraits& traits, const DeviceModel& device,
                                       const Force& force, const Variation& variation = {},
                                       size_t most = SIZE_MAX);

}  // namespace lowmm::planning
