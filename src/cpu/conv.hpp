// Convolutions on the CPU. `threads` is at least 1.
#pragma once

#include <cstddef>

#include "core/conv_problem.hpp"
#include "plan/conv_schedule.hpp"

namespace lowmm::cpu {

void conv3d(core::ConvProblem problem, const planning::ConvSchedule& schedule, std::byte* workspace);

// The same sizes, in other strides and perhaps another unscaled type.
void copy_volume(const core::Volume& from, const core::MutableVolume& to, int threads);

void reorder_filter(const core::FilterReorderProblem& problem, int threads);
void quantize_volume(const core::VolumeQuantizeProblem& problem, int threads);

}  // namespace lowmm::cpu
