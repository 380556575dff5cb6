// A sweep as this build's planner sees it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plan/costs.hpp"
#include "plan/hopper_launch.hpp"
#include "plan/overhead.hpp"
#include "plan/traits.hpp"
#include "tune/sweep_file.hpp"

namespace lowmm::tune {

struct TimedPlan {
  std::string text;
  double us = 0;
  std::optional<planning::HopperLaunch> launch{};  // unless it is a skinny kernel's
  planning::GemmTraits traits{};                   // of that launch
  planning::Overhead overhead{};                   // with the kernels that were new in the sweep
};

// One part of a case.
struct Problem {
  Case one;
  int part = 0;
  planning::DeviceModel device;
  std::vector<TimedPlan> plans{};  // in the planner's order
  bool choice_timed = false;
  double weight = 1;  // in a fit, where each sweep counts the same

  double best_us() const;
  double estimate_us(const TimedPlan& plan, const planning::Costs& costs) const;  // of a Hopper plan
};

// Plans that the planner does not list are left out, and so are parts with fewer than two others.
std::vector<Problem> problems_of(const SweepFile& sweep);

// The runs of problems that are parts of one case.
std::vector<std::span<const Problem>> by_case(std::span<const Problem> problems);

}  // namespace lowmm::tune
