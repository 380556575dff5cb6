#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "linear/rig.hpp"

namespace lowmm::test {

// The whole call in FP64, for the rig's present x and residual, with the error that each element may have.
class LinearExpectation {
 public:
  explicit LinearExpectation(const LinearRig& rig);

  // Whether the image has every element within its bound, a small error overall, and no stray write.
  testing::AssertionResult met_by(const Bytes& image);

  // Runs the plan. A failure, or an exception, comes back with the case and the plan.
  testing::AssertionResult met_under(const Plan* plan);

 private:
  struct Element {
    double value = 0;
    double bound = 0;   // of the arithmetic
    double leeway = 0;  // beyond that, from tokens near a tie of their quantizer
  };

  static std::vector<Element> accumulators_of(const LinearRig& rig);
  static Element activated(const Activation& act, const Element& gate, const Element& up);

  const LinearRig* rig_;
  std::vector<Element> elements_;
  std::vector<Bytes> accepted_;  // most plans give the same bits, which need no second check
};

}  // namespace lowmm::test
