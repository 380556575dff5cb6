#pragma once

#include "core/lookup_problem.hpp"
#include "lowmm/context.hpp"

namespace lowmm::cuda {

void dequantize_rows(const core::LookupProblem& lookup, const Context& context);

}  // namespace lowmm::cuda
