// The general route: brings a GEMM that a back end's tuned kernels cannot read, or cannot fill the GPU with,
// into a form that they can.
#pragma once

#include "plan/backends.hpp"

namespace lowmm::planning {

// For the Hopper or the portable back end, with estimates that compare with its own. The search is not yet
// applied. An unforced one may leave out what takes longer than `rival_us`.
Schedules routed_schedules(BackendId backend, const GemmTraits& traits, const DeviceModel& device,
                           const Search& search, double rival_us);

// Adds a GEMM's launches to those of a step, and returns their count. All a step's GEMMs use the same
// workspace, which follows the step's `own`.
int append_gemm(Schedule& schedule, WorkspaceLayout own, const Schedule& gemm, double times);

inline bool is_routed(const Schedule& schedule) {
  return schedule.find<RewriteLaunch>() != nullptr || schedule.find<PartsLaunch>() != nullptr;
}

}  // namespace lowmm::planning
