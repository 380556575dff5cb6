// When timings are too noisy to tell which is faster. `compare`, `bench` and `advise` share this check.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "report/result.hpp"
#include "timing/sample_plan.hpp"

namespace lowmm::bench {

// The fraction by which the 90th percentile exceeds the 10th.
inline double spread(double us_p10, double us_p90) {
  return us_p10 > 0 ? std::max(0.0, us_p90 / us_p10 - 1) : 0;
}

// A run's noise is the upper quartile of its rows' spreads. The median is too low on a busy CPU.
inline double run_noise(std::vector<double> spreads) {
  return spreads.empty() ? 0 : percentile(std::move(spreads), 0.75);
}

inline std::vector<double> spreads_of(std::span<const Result> results) {
  std::vector<double> spreads;
  for (const Result& row : results) {
    if (row.timing) spreads.push_back(spread(row.timing->us_p10, row.timing->us_p90));
  }
  return spreads;
}

// A few samples can agree by chance, so no timing counts as steadier than its run.
inline double timing_noise(double own_spread, double of_run) { return std::max(own_spread, of_run); }

// Whether two timings with this much noise hide even a large difference.
inline bool too_noisy(double first, double second) { return first + second > 0.5; }

// Whether `us` exceeds `other_us` by more than the fraction `margin`.
inline bool clearly_slower(double us, double other_us, double margin) { return us > other_us * (1 + margin); }

}  // namespace lowmm::bench
