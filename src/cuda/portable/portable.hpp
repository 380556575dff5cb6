// The portable kernels, as the rest of the CUDA back end sees them. The problem's device is current.
#pragma once

#include "core/problem.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"
#include "plan/portable_launch.hpp"

namespace lowmm::cuda::portable {

void launch(const core::GemmProblem& problem, const planning::PortableLaunch& plan,
            const planning::DeviceModel& device, const Context& context);

// The workspace holds scaled FP32 sums, dense, as [split][batch][m][n].
void launch(const core::GemmProblem& problem, const planning::ReduceLaunch& plan,
            const planning::DeviceModel& device, const Context& context);

}  // namespace lowmm::cuda::portable
