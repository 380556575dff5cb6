// A linear layer's steps around its GEMM. The problem's device is current.
#pragma once

#include "core/linear_problem.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"

namespace lowmm::cuda {

// Each row has scales of its own, or they are given. The format has no offsets, and any global scale is
// given. The norm may be absent.
void normalize(const core::NormProblem& problem, const planning::DeviceModel& model, const Context& context);

void run_epilogue(const core::EpilogueProblem& problem, const planning::DeviceModel& model,
                  const Context& context);

}  // namespace lowmm::cuda
