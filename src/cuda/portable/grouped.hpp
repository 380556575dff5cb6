// As portable.hpp, for grouped products.
#pragma once

#include <span>

#include "core/group_table.hpp"
#include "core/grouped_problem.hpp"
#include "lowmm/context.hpp"
#include "plan/grouped_schedule.hpp"

namespace lowmm::cuda::portable {

void launch(const core::GroupedProblem& problem, const planning::PortableRowsLaunch& plan,
            const Context& context);

// With a table, each matrix of the batch sums only its span of K.
void launch(std::span<const core::GemmProblem> list, const core::GroupTable& depths,
            const planning::PortableListLaunch& plan, const planning::GroupedSchedule& schedule,
            const Context& context);

}  // namespace lowmm::cuda::portable
