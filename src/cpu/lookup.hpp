#pragma once

#include "core/lookup_problem.hpp"

namespace lowmm::cpu {

// Every row must be one of the source's.
void dequantize_rows(const core::LookupProblem& problem, int threads);

}  // namespace lowmm::cpu
