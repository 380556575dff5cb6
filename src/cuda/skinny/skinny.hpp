// The skinny kernels, as the rest of the CUDA back end sees them. The problem's device is current.
#pragma once

#include "core/linear_problem.hpp"
#include "core/moe_problem.hpp"
#include "lowmm/context.hpp"
#include "plan/expert_launch.hpp"
#include "plan/skinny_launch.hpp"

namespace lowmm::cuda::skinny {

void launch(const core::LinearProblem& problem, const planning::SkinnyLaunch& plan, const Context& context);
void launch(const core::ExpertGemmProblem& problem, const planning::ExpertLaunch& plan,
            const Context& context);

}  // namespace lowmm::cuda::skinny
