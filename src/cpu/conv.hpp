// Convolutions on the CPU. `threads` is at least 1.
#pragma once

#include "core/conv_problem.hpp"

namespace lowmm::cpu {

// The filter lies as a matrix in `order`. By taps, the channels of x are contiguous too.
void conv3d(const core::ConvProblem& problem, core::FilterOrder order, int threads);

// Copies to the same shape in other strides, and perhaps another unscaled type.
void copy_volume(const core::Volume& from, const core::MutableVolume& to, int threads);

void reorder_filter(const core::FilterReorderProblem& problem, int threads);
void quantize_volume(const core::VolumeQuantizeProblem& problem, int threads);

}  // namespace lowmm::cpu
