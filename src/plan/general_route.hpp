// The general route: brings a GEMM that a back end's tuned kernels cannot read, or cannot fill the GPU with,
// into a form that they can.
#pragma once

#include "plan/backends.hpp"

namespace lowmm::planning {

// For the Hopper or the portable back end, with estimates that compare with its own. The search is not yet
// applied. An unforced one may leave out what takes longer than `rival_us`.
Schedules routed_schedules(BackendId backend, const GemmTraits& traits, const DeviceModel& device,
                           const Search& search, double rival_us);

// The most workspace that they take, at this M or a smaller one.
int64_t routed_workspace_bound(BackendId backend, const GemmTraits& traits, const DeviceModel& device);

// Makes the estimates of the portable back end's general loop compare with those of the tuned loops.
void calibrate_portable(Schedules& schedules, const GemmTraits& traits, const DeviceModel& device);

// What an M-major output adds to the estimate of a kernel that writes it.
double strided_stores_us(const GemmTraits& traits, const DeviceModel& device);

// What each large member of a list may take.
int64_t member_room(const GemmTraits& list, const DeviceModel& device);

inline bool is_routed(const Schedule& schedule) {
  return schedule.find<RewriteLaunch>() != nullptr || schedule.find<PartsLaunch>() != nullptr;
}

}  // namespace lowmm::planning
