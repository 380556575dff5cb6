#pragma once

#include <cstdint>

#include "core/groups.hpp"
#include "core/problem.hpp"

namespace lowmm::core {

// dequantize_rows(). The source is one matrix, and the output has `count` rows.
struct LookupProblem {
  DequantizeProblem conversion;
  Indices rows;
  int64_t count = 0;
};

}  // namespace lowmm::core
