// A few rows of an operand, brought to the host and dequantized by the FP64 reference.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "device/machine.hpp"
#include "lowmm/operand.hpp"

namespace lowmm::bench {

// At most `most` sorted indices below `count`: the first, the last, and a random one from each equal
// interval.
std::vector<int64_t> pick(int64_t count, int64_t most);

// The listed rows of each listed matrix, one after another. The operand is plain and dense.
std::vector<double> dequantized_rows(Machine& machine, const Operand& operand,
                                     std::span<const int64_t> batches, std::span<const int64_t> rows);
// Those of a single matrix.
std::vector<double> dequantized_rows(Machine& machine, const Operand& matrix,
                                     const std::vector<int64_t>& rows);

double dot(const double* left, const double* right, int64_t count);

// The signal-to-noise ratio and mean squared error of `values`.
struct Noise {
  double sqnr_db;
  double mean_squared_error;
};
Noise noise_of(std::span<const double> values, std::span<const double> exact);

}  // namespace lowmm::bench
