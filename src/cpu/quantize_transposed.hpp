#pragma once

#include "core/transposed_problem.hpp"

namespace lowmm::cpu {

void quantize_transposed(const core::TransposedProblem& problem, int threads);

}  // namespace lowmm::cpu
