#pragma once

#include <span>
#include <variant>

#include "core/conv_problem.hpp"
#include "core/grouped_problem.hpp"
#include "core/moe_problem.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"
#include "plan/linear_steps.hpp"
#include "plan/schedule.hpp"

namespace lowmm::launch {

using GemmList = std::span<const core::GemmProblem>;
using Problem = std::variant<core::GemmProblem, core::GroupedProblem, GemmList, core::ConvProblem,
                             core::MoeProblem, core::LinearProblem>;

// Clears `constant`, so that under PDL the kernels wait for earlier ones before any read.
void drop_constants(Problem& problem);

// Runs a schedule's launches in order. The workspace is aligned and large enough.
void run(const Problem& problem, const planning::Schedule& schedule, const planning::DeviceModel& model,
         Device device, const Context& context);

// The same for routing, or a prologue, by itself.
void run(const core::RouteProblem& problem, const planning::DeviceModel& model, Device device,
         const Context& context);
void run(const planning::PrologueSteps& steps, const planning::DeviceModel& model, Device device,
         const Context& context);

}  // namespace lowmm::launch
