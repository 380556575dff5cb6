// A linear layer's steps around its GEMM. The problem's device is current.
#pragma once

#include "core/linear_problem.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"

namespace lowmm::cuda {

// The output is unscaled, or FP8 or INT8 under FP32 scales that are given or are each row's own. The norm may
// be absent.
void normalize(const core::NormProblem& problem, const planning::DeviceModel& model, const Context& context);

void run_epilogue(const core::EpilogueProblem& problem, const planning::DeviceModel& model,
                  const Context& context);

}  // namespace lowmm::cuda
