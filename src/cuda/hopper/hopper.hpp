// The Hopper kernels, as the rest of the CUDA back end sees them. The problem's device is current.
#pragma once

#include "core/conv_problem.hpp"
#include "core/group_table.hpp"
#include "core/grouped_problem.hpp"
#include "core/linear_problem.hpp"
#include "lowmm/context.hpp"
#include "plan/hopper_launch.hpp"

namespace lowmm::cuda::hopper {

// False on other GPUs, and when the driver is told to compile everything from PTX. Throws if CUDA fails.
bool kernels_load();

// False for a kernel that LOWMM_KERNELS left out of this build.
bool is_built(const planning::HopperKernel& kernel);

// The SMs that clusters of this size can fill. A cluster stays inside one GPC, and the GPCs' sizes differ
// from one chip to the next.
int clustered_sms(int cluster_ctas, int shared_bytes_per_cta);

// The problem has no prologue, and an activation only if the kernel is built for it.
void launch(const core::LinearProblem& problem, const planning::HopperLaunch& plan, const Context& context);

// `table` holds the spans of groups that are given by ids, and is null for the other kinds.
void launch(const core::GroupedProblem& problem, const core::GroupEntry* table,
            const planning::HopperLaunch& plan, const Context& context);

// x is channels-last, and the filter a matrix by taps.
void launch(const core::ConvProblem& problem, const planning::HopperLaunch& plan, const Context& context);

}  // namespace lowmm::cuda::hopper
