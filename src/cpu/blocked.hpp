// The blocked GEMM for an implicit A, which is not stored as a matrix.
#pragma once

#include <functional>

#include "core/problem.hpp"
#include "cpu/grid.hpp"

namespace lowmm::cpu {

// Writes a block of A, scales applied, in rows simd::kDepthPitch floats apart. The block starts at a multiple
// of simd::kDepth, and is no wider. It is called from several threads, and must not throw.
using ReadRows = std::function<void(const Block& block, float* values)>;

// problem.a has no data.
void gemm_blocked(const core::GemmProblem& problem, int threads, const ReadRows& read_a);

}  // namespace lowmm::cpu
