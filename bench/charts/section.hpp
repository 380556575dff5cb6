// The results that one set of charts shows: one operation, measured in one way, by shape and series.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "charts/canvas.hpp"
#include "report/record.hpp"

namespace lowmm::bench {

// One provider's kernel.
struct Series {
  std::string label;
  Look look;
  // By the index of the shape. The planner's choice, or else the fastest plan; a later run replaces an
  // earlier.
  std::map<size_t, const StoredRow*> rows{};
};

struct Section {
  std::string title;
  Peaks peaks;
  std::vector<const StoredRow*> shapes{};  // a row of each, in the order of the runs
  std::vector<Series> series{};            // each kernel's together
  std::string reference{};                 // the label of what speedup() compares with
  std::optional<size_t> stand_in{};        // that series, where no vendor's baseline was timed

  std::optional<double> speedup(size_t shape, const StoredRow& row) const;
};

std::string tooltip(const Series& of, const StoredRow& row);

// The sections point into `runs`.
std::vector<Section> sections_of(std::span<const StoredRun> runs);

}  // namespace lowmm::bench
