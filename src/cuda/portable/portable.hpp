// The portable kernels, as the rest of the CUDA back end sees them. The problem's device is current.
#pragma once

#include <span>

#include "core/group_table.hpp"
#include "core/grouped_problem.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"
#include "plan/portable_launch.hpp"

namespace lowmm::cuda::portable {

// What split-K leaves in the workspace: scaled FP32 partials, dense, as [part x batch][m][n].
inline core::MutableArray partial_sums(const core::GemmProblem& problem, const Context& context) {
  return {context.workspace.data(), DType::f32, problem.m * problem.n, problem.n, 1};
}

void launch(const core::GemmProblem& problem, const planning::PortableLaunch& plan,
            const planning::DeviceModel& device, const Context& context);

void launch(const core::GemmProblem& problem, const planning::ReduceLaunch& plan,
            const planning::DeviceModel& device, const Context& context);

void launch(const core::GroupedProblem& problem, const core::GroupTable& table,
            const planning::PortableLaunch& plan, const Context& context);

// The kernel of planning::PortableListLaunch. With a table, each matrix of the batch sums only its span of K.
void launch(std::span<const core::GemmProblem> list, const core::GroupTable& depths,
            const planning::DeviceModel& device, const Context& context);

}  // namespace lowmm::cuda::portable
