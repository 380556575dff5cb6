// Convolutions on the CUDA back end, under the rules of cuda/cuda.hpp.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/conv_problem.hpp"
#include "lowmm/context.hpp"

namespace lowmm::cuda {

// Under PDL, the very next kernel may read a packed filter as a constant.
void reorder_filter(const core::FilterReorderProblem& problem, const Context& context);

size_t quantize_volume_workspace_bytes(int64_t scales);
void quantize_volume(const core::VolumeQuantizeProblem& problem, const Context& context);

}  // namespace lowmm::cuda
