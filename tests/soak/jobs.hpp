// Random work of every operation, in the one form that the soak test chains.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "lowmm/plan.hpp"
#include "support/buffer.hpp"
#include "support/random.hpp"

namespace lowmm::test {

// Its functions own its tensors, which have guard bytes and belong to the thread that drew it.
struct Job {
  std::string label;
  size_t workspace_bytes = 0;
  std::function<void(std::span<std::byte> workspace)> call;  // neither allocates nor waits on a GPU
  std::function<void()> reset;                               // poisons all that it writes
  std::function<Bytes()> image;                              // of the same, guard bytes included
  std::function<testing::AssertionResult()> is_right;        // against a reference; it may spoil the image
  bool repeats_exactly = true;
};

inline constexpr int kJobKinds = 9;

// Half the time the planner's choice.
Plan any_of(const std::vector<Plan>& plans, Random& random);

Job any_job(int kind, Device device, Random& random);

}  // namespace lowmm::test
