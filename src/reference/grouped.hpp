#pragma once

#include "core/grouped_problem.hpp"

namespace lowmm::reference {

// As gemm(). It reads the groups' values by a rule of its own.
void grouped_gemm(const core::GroupedProblem& problem, int threads);

}  // namespace lowmm::reference
