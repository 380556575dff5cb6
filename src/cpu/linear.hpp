// A linear layer's steps around its GEMM. `threads` is at least 1.
#pragma once

#include "core/linear_problem.hpp"

namespace lowmm::cpu {

// The output is unscaled.
void normalize(const core::NormProblem& problem, int threads);

void run_epilogue(const core::EpilogueProblem& problem, int threads);

}  // namespace lowmm::cpu
