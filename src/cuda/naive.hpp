#pragma once

#include "core/problem.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"

namespace lowmm::cuda {

void launch_naive(const core::GemmProblem& problem, const planning::DeviceModel& device,
                  const Context& context);

}  // namespace lowmm::cuda
