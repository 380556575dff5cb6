// Cutting matrices into blocks, and blocks into runs.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/portability.hpp"

namespace lowmm::cpu {

inline constexpr int kLineBytes = 64;
inline constexpr int kLineFloats = kLineBytes / sizeof(float);
inline constexpr int64_t kRunFloats = 1024;      // the longest run that is kept on the stack
inline constexpr int64_t kTaskElements = 16384;  // enough work to be worth handing to a thread

// Columns [column, column + count) of one row.
struct Run {
  int64_t batch;
  int64_t row;
  int64_t column;
  int64_t count;
};

// A rectangle of one matrix.
struct Block {
  int64_t batch = 0;
  int64_t row = 0;
  int64_t rows = 0;
  int64_t column = 0;
  int64_t columns = 0;

  // Visits the block in runs of at most kRunFloats.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < columns; c += kRunFloats) {
        visit(Run{batch, row + r, column + c, std::min(kRunFloats, columns - c)});
      }
    }
  }
};

// As in a Format, a block size of 0 spans its axis, even an empty one.
inline int64_t blocks_along(int64_t extent, int64_t block) {
  return block == 0 ? 1 : ceil_div(extent, block);
}

// `whole`, in each of `batches` matrices, cut into blocks of `rows` by `columns` and numbered
// row-major.
class Grid {
 public:
  Grid(const Block& whole, int64_t batches, int64_t rows, int64_t columns)
      : whole_(whole),
        batches_(batches),
        rows_(rows == 0 ? whole.rows : rows),
        columns_(columns == 0 ? whole.columns : columns),
        row_blocks_(blocks_along(whole.rows, rows)),
        column_blocks_(blocks_along(whole.columns, columns)) {}

  // Blocks of about kTaskElements, for work that can be cut anywhere.
  static Grid of_tasks(const Block& whole, int64_t batches) {
    const int64_t columns = std::clamp<int64_t>(whole.columns, 1, kTaskElements);
    return {whole, batches, kTaskElements / columns, columns};
  }

  int64_t size() const { return batches_ * row_blocks_ * column_blocks_; }
  int64_t elements() const { return batches_ * whole_.rows * whole_.columns; }
  int64_t block_elements() const { return rows_ * columns_; }

  Block operator[](int64_t index) const {
    const int64_t block_row = index / column_blocks_;
    const int64_t row = block_row % row_blocks_ * rows_;
    const int64_t column = index % column_blocks_ * columns_;
    return {whole_.batch + block_row / row_blocks_, whole_.row + row, std::min(rows_, whole_.rows - row),
            whole_.column + column, std::min(columns_, whole_.columns - column)};
  }

 private:
  Block whole_;
  int64_t batches_;
  int64_t rows_;
  int64_t columns_;
  int64_t row_blocks_;
  int64_t column_blocks_;
};

}  // namespace lowmm::cpu
