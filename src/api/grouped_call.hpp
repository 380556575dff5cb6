// The parts of grouped_gemm() that the expert layer calls too.
#pragma once

#include "core/grouped_problem.hpp"
#include "lowmm/grouped.hpp"
#include "plan/grouped_schedule.hpp"

namespace lowmm::api {

// That of the plan, if it fits; with no plan, the best, which holds until this thread's next call.
const planning::GroupedSchedule& schedule_for(const planning::GroupedTraits& traits,
                                              const planning::DeviceModel& device, const GroupedPlan* plan);

// The workspace is aligned and large enough.
void run(const core::GroupedProblem& problem, const planning::GroupedSchedule& schedule,
         const Context& context);

}  // namespace lowmm::api
