#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "gemm/rig.hpp"

namespace lowmm::test {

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
