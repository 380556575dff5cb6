// The passes around a convolution, on the CPU. `threads` is at least 1.
#pragma once

#include <cstddef>

#include "core/conv_fusion_problem.hpp"

namespace lowmm::cpu {

size_t prepare_workspace_bytes(const core::PrepareProblem& problem);
void prepare(const core::PrepareProblem& problem, std::byte* workspace, int threads);

void phase_filter(const core::PhaseFilterProblem& problem, int threads);
void interleave(const core::InterleaveProblem& problem, int threads);

}  // namespace lowmm::cpu
