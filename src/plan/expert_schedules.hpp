// Which expert layers the skinny kernels take, and how.
#pragma once

#include "plan/backends.hpp"
#include "plan/moe_traits.hpp"

namespace lowmm::planning {

// Those of the first GEMM or the second that the search admits, fastest first.
Schedules expert_schedules(const MoeTraits& traits, MoeRoute route, bool first, const DeviceModel& device,
                           const Search& search);

bool experts_skinny_pays(const MoeTraits& traits, const DeviceModel& device);

// Whether every CTA can route for itself, with a warp for each token.
bool routes_in_skinny_kernels(const MoeTraits& traits);

}  // namespace lowmm::planning
