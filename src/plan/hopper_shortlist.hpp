#pragma once

#include <vector>

#include "plan/device_model.hpp"
#include "plan/hopper_kernel.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

// Keeps the few kernels whose tiles cover the GEMM best, in their order. Estimating every launch of every
// kernel would take longer than most GEMMs run.
void keep_shortlist(std::vector<const HopperKernel*>& kernels, const GemmTraits& traits,
                    const DeviceModel& device);

}  // namespace lowmm::planning
