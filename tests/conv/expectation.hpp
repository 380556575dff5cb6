#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "conv/rig.hpp"

namespace lowmm::test {

// A rig's result in FP64, from the case's own settings, and a bound on the error of each element.
class ConvExpectation {
 public:
  explicit ConvExpectation(const ConvRig& rig);

  // With no plan the library chooses. A failure names the case and the plan.
  testing::AssertionResult met_under(const Conv3dPlan* plan) const;

  testing::AssertionResult met_by(const Bytes& image) const;

 private:
  const ConvRig* rig_;
  std::vector<double> values_;
  std::vector<double> bounds_;
};

}  // namespace lowmm::test
