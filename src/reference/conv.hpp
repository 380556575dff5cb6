// The convolution in plain FP64 loops. Rows are in the order of K that FP4 blocks follow: by channels.
#pragma once

#include <cstdint>
#include <vector>

#include "core/conv_problem.hpp"

namespace lowmm::reference {

// The values that output pixel `row` reads, times their scale, with zeros for the padding.
std::vector<double> window(const core::ConvProblem& problem, int64_t row);

// The values of one output channel's filter, times their scale.
std::vector<double> filter_row(const core::ConvProblem& problem, int64_t filter);

// Round in place to what a kernel multiplies. Each step of the FP4 rule is rounded to FP32, by definition.
void round_to_bf16(std::vector<double>& values);
void fake_quantize(std::vector<double>& window, int block, float act_amax);

// The "reference" back end: the FP64 GEMM of those operands, rounded once to the output's type.
void conv3d(const core::ConvProblem& problem, int threads);

}  // namespace lowmm::reference
