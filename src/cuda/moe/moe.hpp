// The expert layer's steps around its two GEMMs. The problem's device is current.
#pragma once

#include "core/moe_problem.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"

namespace lowmm::cuda {

void route(const core::RouteProblem& problem, const planning::DeviceModel& model, const Context& context);
void gather(const core::GatherProblem& problem, const planning::DeviceModel& model, const Context& context);
void activate(const core::ActivateProblem& problem, const planning::DeviceModel& model,
              const Context& context);
void combine(const core::CombineProblem& problem, const planning::DeviceModel& model, const Context& context);

}  // namespace lowmm::cuda
