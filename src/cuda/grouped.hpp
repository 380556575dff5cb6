// As cuda.hpp, for grouped products and the expert layer's other steps.
#pragma once

#include <span>

#include "core/grouped_problem.hpp"
#include "core/moe_problem.hpp"
#include "lowmm/context.hpp"
#include "plan/grouped_schedule.hpp"

namespace lowmm::cuda {

// Unless the groups are constant, a product's last kernel lets the next one start only after it has waited
// for the one before. The expert layer rests on that to mark the groups of its second product constant.
void grouped_gemm(const core::GroupedProblem& problem, const planning::GroupedSchedule& schedule,
                  const Context& context);
void grouped_gemm(std::span<const core::GemmProblem> list, const planning::GroupedSchedule& schedule,
                  const Context& context);

void gather(const core::GatherProblem& problem, Device device, const Context& context);
void swiglu(const core::SwigluProblem& problem, Device device, const Context& context);
void combine(const core::CombineProblem& problem, Device device, const Context& context);

}  // namespace lowmm::cuda
