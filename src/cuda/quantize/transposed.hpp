// With no CUDA header, as cuda/cuda.hpp.
#pragma once

#include <cstddef>

#include "core/transposed_problem.hpp"
#include "lowmm/context.hpp"

namespace lowmm::cuda {

size_t quantize_transposed_workspace_bytes(const core::TransposedProblem& problem);
void quantize_transposed(const core::TransposedProblem& problem, const Context& context);

}  // namespace lowmm::cuda
