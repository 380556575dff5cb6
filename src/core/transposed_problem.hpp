// A validated QuantizeTransposed.
#pragma once

#include <array>
#include <cstdint>

#include "core/groups.hpp"
#include "core/problem.hpp"

namespace lowmm::core {

// The side of fp8_block's blocks, and the multiple that groups are padded to.
inline constexpr int kTransposedTile = 128;

// The source is not empty.
struct TransposedProblem {
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t k = 0;
  Array source;
  std::array<MutableMatrix, 2> outputs;  // plain, which may be absent; and transposed
  GroupRule groups;                      // a count of 0 leaves the rows as they are
  Device device;
};

}  // namespace lowmm::core
