// An expert layer's schedules: its steps, around the schedules of its two GEMMs.
#pragma once

#include <cstdint>

#include "plan/backends.hpp"
#include "plan/moe_traits.hpp"

namespace lowmm::planning {

// What the first GEMM's kernel sees on a route that is not skinny.
GemmTraits gate_up_of(const MoeTraits& traits, MoeRoute route);
GemmTraits down_of(const MoeTraits& traits, MoeRoute route);  // of one part of the columns

// The best comes first. Each route lists its best, and then those that differ from it in one GEMM.
Schedules schedules(const MoeTraits& traits, const DeviceModel& device, const Search& search);

// It covers every schedule that is not forced.
int64_t workspace_bound(const MoeTraits& traits, const DeviceModel& device);

}  // namespace lowmm::planning
