#pragma once

#include <cstdint>

#include "core/portability.hpp"
#include "core/problem.hpp"
#include "cuda/divisor.hpp"

namespace lowmm::cuda {

// Consecutive elements that a thread converts together. No block of scales ends inside them.
inline constexpr int kVectorElements = 8;

struct Position {
  int64_t batch;
  int64_t row;
  int64_t column;
};

// Numbers the positions of a [batch, row, column] box, the columns running fastest.
class Extent {
 public:
  Extent() = default;
  Extent(int64_t batches, int64_t rows, int64_t columns)
      : count_(batches * rows * columns), rows_(rows), columns_(columns) {}

  LOWMM_HD int64_t count() const { return count_; }

  LOWMM_HD Position position(int64_t item) const {
    const Divisor::Result line = columns_.divide(item);
    const Divisor::Result matrix = rows_.divide(line.quotient);
    return {matrix.quotient, matrix.remainder, line.remainder};
  }

 private:
  int64_t count_ = 0;
  Divisor rows_;
  Divisor columns_;
};

// A tile's extent along an axis of which only `left` remains.
LOWMM_HD int cut(int block, int64_t left) { return left < block ? static_cast<int>(left) : block; }

// One position for each scale.
inline Extent blocks_of(const core::MutableMatrix& matrix, int64_t batch) {
  if (!matrix.format.scaled) return {};
  return {batch, block_count(matrix.rows, matrix.format.block_rows),
          block_count(matrix.k, matrix.format.block_k)};
}

}  // namespace lowmm::cuda
