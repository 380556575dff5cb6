#pragma once

#include "core/conv_problem.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"
#include "plan/fp4_launch.hpp"

namespace lowmm::cuda::hopper {

// x is FP32, and the filter a matrix by channels.
void launch(const core::ConvProblem& problem, const planning::Fp4Launch& plan,
            const planning::DeviceModel& device, const Context& context);

}  // namespace lowmm::cuda::hopper
