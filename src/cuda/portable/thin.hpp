#pragma once

#include "core/group_table.hpp"
#include "core/grouped_problem.hpp"
#include "lowmm/context.hpp"
#include "plan/route_launches.hpp"

namespace lowmm::cuda::portable {

// The problem's device is current. With no groups it is a dense GEMM, and the table is not read.
void launch(const core::GroupedProblem& problem, const core::GroupTable& table,
            const planning::ThinLaunch& plan, const Context& context);

}  // namespace lowmm::cuda::portable
