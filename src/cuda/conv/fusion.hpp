// The passes around a convolution on the CUDA back end, under the rules of cuda/cuda.hpp.
#pragma once

#include <cstddef>

#include "core/conv_fusion_problem.hpp"
#include "lowmm/context.hpp"

namespace lowmm::cuda {

size_t prepare_workspace_bytes(const core::PrepareProblem& problem);
void prepare(const core::PrepareProblem& problem, const Context& context);

// The next kernel must do its PDL wait before it reads the result.
void phase_filter(const core::PhaseFilterProblem& problem, const Context& context);

void interleave(const core::InterleaveProblem& problem, const Context& context);

}  // namespace lowmm::cuda
