// The Hopper kernels that this build holds. Each translation unit adds its own when the library loads.
#pragma once

#include "plan/hopper_kernel.hpp"

namespace lowmm::cuda::hopper {

void register_kernel(const planning::HopperKernel& kernel, int variant, const void* function);

}  // namespace lowmm::cuda::hopper
