#pragma once

#include "core/problem.hpp"
#include "lowmm/context.hpp"
#include "plan/convert_launch.hpp"
#include "plan/device_model.hpp"

namespace lowmm::cuda {

// Launches the conversion on the current device. Returns the same GEMM, on what the workspace will hold.
core::GemmProblem convert(const core::GemmProblem& problem, const planning::ConvertLaunch& plan,
                          const planning::DeviceModel& device, const Context& context);

}  // namespace lowmm::cuda
