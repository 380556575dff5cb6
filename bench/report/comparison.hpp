// Two runs, row by row.
#pragma once

#include <optional>
#include <string>

#include "report/record.hpp"

namespace lowmm::bench {

struct ComparisonOptions {
  std::optional<double> threshold_percent{};  // beyond the spread; the default depends on the device
  bool all_rows = false;
};

struct Comparison {
  std::string text;
  bool regressed = false;
  bool unfinished = false;  // one of the runs failed, was interrupted or is still running
};

// Throws BadInput if the runs have no row in common.
Comparison compare_runs(const StoredRun& before, const StoredRun& after, const ComparisonOptions& options);

}  // namespace lowmm::bench
