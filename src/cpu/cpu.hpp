// The CPU back end. `threads` is at least 1.
#pragma once

#include "core/problem.hpp"
#include "plan/device_model.hpp"

namespace lowmm::cpu {

// `threads` is the caller's cap; 0 takes all cores.
planning::DeviceModel device_model(int threads);

void gemm_blocked(const core::GemmProblem& problem, int threads);
void gemm_dot(const core::GemmProblem& problem, int threads);

void quantize(const core::QuantizeProblem& problem, int threads);
void dequantize(const core::DequantizeProblem& problem, int threads);
void reorder(const core::ReorderProblem& problem, int threads);
void convert_scale_tiles(const core::ScaleTilesProblem& problem, int threads);

}  // namespace lowmm::cpu
