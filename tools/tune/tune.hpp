// Scores the Hopper planner against sweeps of forced plans, and fits its costs to them. It needs no GPU.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cases/shapes.hpp"
#include "lowmm/registry.hpp"
#include "plan/hopper_costs.hpp"
#include "plan/hopper_support.hpp"
#include "report/record.hpp"

namespace lowmm::tune {

// Log-uniform M in [1, 8192], and N and K multiples of 64 in [512, 32768]. None is in a benchmark set.
std::vector<bench::Shape> draw_shapes(int count, uint64_t seed);

// As `lowmm bench gemm` lays its operands out.
planning::GemmTraits benchmark_traits(const Kernel& kernel, const bench::Shape& shape, bool fast_accum);

struct TimedPlan {
  std::string text;
  // The launches that take the plan's time. After a rowwise conversion, those that run if it succeeds.
  std::optional<planning::ConvertLaunch> conversion;
  planning::HopperLaunch launch;
  planning::GemmTraits seen;  // as that launch sees the GEMM
  double us = 0;
  double other_us = 0;  // the part of the planner's estimate that is not fitted
};

struct Problem {
  std::string label;
  std::string kernel;
  planning::GemmTraits traits;
  std::vector<TimedPlan> plans;  // in the planner's order
  bool choice_timed = false;     // the first of them is the planner's choice

  double estimate_us(const TimedPlan& plan, const planning::CostSets& costs) const;
  double best_us() const;
};

struct Sweep {
  std::vector<Problem> problems;  // each with two plans or more
  int64_t unknown_plans = 0;      // timings of plans that the planner does not list
};

// Averages repeated timings of a plan. Throws BadInput for a run on another device, or with no sweep.
Sweep sweep_of(const std::vector<bench::StoredRun>& runs);

// Picks one of the timed plans, as given cost constants or the planner would.
using Chooser = std::function<const TimedPlan&(const Problem&)>;
Chooser by_costs(const planning::CostSets& costs);
Chooser by_planner();

// How much longer the chosen plan takes than the fastest: 0.03 for 3%.
double regret(const Problem& problem, const Chooser& choose);

// The mean and worst regret for each kernel, and the worst problems.
std::string score_table(const Sweep& sweep, const Chooser& choose);

// Lists kernels that were timed and never fastest. Two that tie are both listed, so remove one at a time.
std::string idle_kernels(const Sweep& sweep);

// For each kernel under the planner's choice: its mean and least speed-ups, and what one more token costs at
// most. Throws BadInput if the run shows neither.
std::string outliers(const bench::StoredRun& run);

// A seeded search that starts from `costs`. A constant that no timed plan depends on keeps its value.
planning::CostSets fit(const Sweep& sweep, planning::CostSets costs, int steps);

struct Constant {
  const char* name;
  double planning::HopperCosts::* field;
};
std::span<const Constant> constants();

// The text of src/plan/hopper_fitted_costs.hpp.
std::string header_for(const planning::CostSets& costs);

}  // namespace lowmm::tune
