// The two ends of planning::SortLaunch.
#pragma once

#include "core/groups.hpp"
#include "core/problem.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"

namespace lowmm::cuda {

// Copies the ids to `in_place` if their groups' spans hardly overlap, and otherwise to `to_sort`. The other
// gets -1 for each row.
void deal_ids(const core::GroupRule& groups, int* in_place, int* to_sort, const Context& context);

// Finishes each row of the output, without its bias, from the row of `results` that `rows` names, if any.
void unsort(const core::Array& results, const int* rows, const core::GemmProblem& problem,
            const planning::DeviceModel& device, const Context& context);

}  // namespace lowmm::cuda
