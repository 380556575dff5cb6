// The thin kernel's schedules: for a GEMM that no tuned kernel reads, and whose M or N is too small to pay
// for rewriting the other operand.
#pragma once

#include "plan/backends.hpp"

namespace lowmm::planning {

// With estimates that compare with those of the general route.
Schedules thin_schedules(const GemmTraits& traits, const DeviceModel& device);

// The most workspace that they take, at this M or a smaller one.
int64_t thin_workspace_bound(const GemmTraits& traits, const DeviceModel& device);

}  // namespace lowmm::planning
