// Plain FP64 loops with a decoder of their own, which share no arithmetic with the back ends.
#pragma once

#include <cstdint>

#include "core/grouped_problem.hpp"

namespace lowmm::reference {

// Element `index` of a host array.
double decode(const void* data, DType type, int64_t index);

// An element times its scales, plus its offset.
double value(const core::Matrix& matrix, int64_t batch, int64_t row, int64_t column);

// The nearest value of BF16 or FP16.
double rounded(double value, DType type);

// Adds the bias and the old value to a sum, and stores it, rounded once.
void finish(const core::Output& out, int64_t batch, int64_t row, int64_t column, double sum);

// The "reference" back end: the FP64 result, rounded once to the output's type.
void gemm(const core::GemmProblem& problem, int threads);

// As gemm(). It reads the groups' values by a rule of its own.
void grouped_gemm(const core::GroupedProblem& problem, int threads);

}  // namespace lowmm::reference
