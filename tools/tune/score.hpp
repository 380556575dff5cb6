// How far the planner's choices are behind the fastest timed plans.
#pragma once

#include <span>
#include <string>

#include "tune/problem.hpp"

namespace lowmm::tune {

// Shares of the best time. Where the choice was not timed, the planner's next timed one counts.
struct Regret {
  int count = 0;
  double mean = 0;
  double worst = 0;
  int over_a_fifth = 0;

  void add(double regret);
};

struct Score {
  Regret gemms;  // each by itself
  Regret cases;  // the sums over each one's GEMMs
};

Score score_of(std::span<const Problem> problems);

// The scores of all cases and of each kind, and the worst GEMMs.
std::string score_table(std::span<const Problem> problems);

// The timed kernels that are nowhere 2% faster than all the others.
std::string idle_kernels(std::span<const Problem> problems);

}  // namespace lowmm::tune
