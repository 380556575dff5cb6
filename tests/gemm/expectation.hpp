#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "core/problem.hpp"
#include "gemm/rig.hpp"

namespace lowmm::test {

// The error of a sum, over the product of its operands' norms, which bounds the sum of its terms' magnitudes.
float sum_error(const GemmCase& problem, Device device);

double most_relative_error(const GemmCase& problem);

// A dense FP32 operand, which repeats through the batch if it holds one matrix.
struct HostMatrix {
  HostMatrix(const OwnedOperand& operand, int64_t rows);

  std::vector<float> values;
  std::vector<float> norms;
  core::Matrix matrix;
};

// The reference's result for a rig's present contents, with the error that each element may have.
class Expectation {
 public:
  explicit Expectation(const Rig& rig);

  // Whether the image has every element within its bound, a small error overall, and no stray write.
  testing::AssertionResult met_by(const Bytes& image);

  // Runs the plan. A failure, or an exception, comes back with the case and the plan.
  testing::AssertionResult met_under(const Plan* plan);

 private:
  const Rig* rig_;
  std::vector<float> values_;
  std::vector<float> bounds_;
  std::vector<Bytes> accepted_;  // most plans give the same bits, which need no second check
};

}  // namespace lowmm::test
