#pragma once

#include "core/group_table.hpp"
#include "core/grouped_problem.hpp"
#include "core/problem.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"

namespace lowmm::cuda {

void launch_naive(const core::GemmProblem& problem, const planning::DeviceModel& device,
                  const Context& context);
void launch_naive(const core::GroupedProblem& problem, const core::GroupTable& table,
                  const planning::DeviceModel& device, const Context& context);

}  // namespace lowmm::cuda
