// A convolution's packing step: blocks of its windows as FP32, as cpu::ReadRows describes them.
#pragma once

#include "core/conv_problem.hpp"
#include "cpu/grid.hpp"

namespace lowmm::cpu {

// x has the operands' type, and contiguous channels.
void read_windows_by_taps(const core::ConvProblem& problem, const Block& block, float* values);

// From any x, which it rounds or fake-quantizes.
void read_windows_by_channels(const core::ConvProblem& problem, const Block& block, float* values);

}  // namespace lowmm::cpu
