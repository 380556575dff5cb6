// Helpers that the rigs of all operations wrap around a call.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "lowmm/context.hpp"
#include "lowmm/view.hpp"

namespace lowmm::test {

template <class AnyPlan>
std::string backend_of(const AnyPlan& plan) {
  const std::string text = plan.describe();
  return text.substr(0, text.find(' '));
}

template <class AnyPlan>
std::vector<AnyPlan> only_of(std::string_view backend, std::vector<AnyPlan> plans) {
  std::erase_if(plans, [backend](const AnyPlan& plan) { return backend_of(plan) != backend; });
  return plans;
}

// Calls run(context) with a poisoned, misaligned workspace of `bytes`, and waits. A write outside it throws.
void with_workspace(Device device, Context context, size_t bytes,
                    const std::function<void(const Context&)>& run);

// A failure of `check`, or an exception, comes back under the label.
testing::AssertionResult labelled(const std::string& label,
                                  const std::function<testing::AssertionResult()>& check);

// The most that rounding to FP32, FP16 or BF16 changes a value, relatively.
float unit_roundoff(DType type);

}  // namespace lowmm::test
