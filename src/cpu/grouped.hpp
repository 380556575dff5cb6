// Grouped GEMMs and the MoE layer's other steps on the CPU. `threads` is at least 1.
#pragma once

#include <cstdint>
#include <vector>

#include "core/grouped_problem.hpp"
#include "core/moe_problem.hpp"

namespace lowmm::cpu {

std::vector<core::GroupSpan> spans_of(const core::GroupRule& rule);

// GEMMs of at most `dot_rows` rows take the dot kernel, and others the blocked one.
void gemm(const core::GemmProblem& problem, int64_t dot_rows, int threads);
void grouped_gemm(const core::GroupedProblem& problem, int64_t dot_rows, int threads);

void route(const core::RouteProblem& problem, int threads);
void gather(const core::GatherProblem& problem, int threads);      // only for a gather that copies
void activate(const core::ActivateProblem& problem, int threads);  // into an unscaled format
void combine(const core::CombineProblem& problem, int threads);

}  // namespace lowmm::cpu
