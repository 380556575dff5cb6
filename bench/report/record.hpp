// A run's JSON record, read back. Every record of schema 1 must open, whatever fields it has or lacks.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "report/result.hpp"

namespace lowmm::bench {

struct StoredRow {
  std::string op;
  std::string shape;
  std::string name;
  std::string provider;
  std::string kernel;
  std::vector<std::string> settings;  // such as "fast_accum" and "layout=ndhwc"
  std::string plan;
  bool forced_plan = false;
  std::string status;
  std::string reason;
  Role role = Role::ours;
  double m = 0;        // 0 if unknown
  std::string family;  // the shape with "M" for its tokens; empty if it has no such form

  // Each of these is positive if present. Only a row whose status is "ok" has a time.
  std::optional<double> us, us_p10, us_p90, tflops, gbps, pct_peak, over_peer, over_baseline, kernel_error;
  std::optional<double> sqnr_db;  // may have either sign
};

// A row of the table of `advise`.
struct StoredPass {
  double tokens = 0;
  std::string provider;
  std::string kernel;
  std::optional<double> us, speedup, weight_bytes, sqnr_db;
  std::string remarks;
  bool recommended = false;
};

struct StoredRun {
  std::string file;
  std::map<std::string, std::string> environment;  // as text, with the outcome and any recommendation
  Peaks peaks;
  std::vector<StoredRow> rows;
  std::vector<StoredPass> passes{};
  std::vector<std::string> advice_notes{};  // with what the passes leave out

  std::string fact(const std::string& key) const;  // of the environment, or empty
};

// Both throw BadInput.
StoredRun read_run(std::string_view text, const std::string& file);
StoredRun open_run(const std::string& path);

}  // namespace lowmm::bench
