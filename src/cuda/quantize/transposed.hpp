// With no CUDA header, as cuda/cuda.hpp.
#pragma once

#include <cstddef>

#include "core/transposed_problem.hpp"
#include "lowmm/context.hpp"

namespace lowmm::cuda {

// If not, a slower kernel moves single elements.
bool moves_whole_vectors(const core::TransposedProblem& problem);

size_t quantize_transposed_workspace_bytes(const core::TransposedProblem& problem);
void quantize_transposed(const core::TransposedProblem& problem, const Context& context);

}  // namespace lowmm::cuda
