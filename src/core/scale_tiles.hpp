// One-byte scales in tiles of 128 rows by 4 columns, as Blackwell's tensor cores read them.
#pragma once

#include <cstdint>

#include "core/portability.hpp"

namespace lowmm::core {

struct ScaleTiles {
  int64_t padded_rows;
  int64_t padded_columns;

  LOWMM_HD static ScaleTiles of(int64_t rows, int64_t columns) {
    return {round_up(rows, 128), round_up(columns, 4)};
  }

  LOWMM_HD int64_t matrix_bytes() const { return padded_rows * padded_columns; }

  LOWMM_HD int64_t offset(int64_t batch, int64_t row, int64_t column) const {
    const int64_t tile = row / 128 * (padded_columns / 4) + column / 4;
    return batch * matrix_bytes() + tile * 512 + row % 32 * 16 + row % 128 / 32 * 4 + column % 4;
  }
};

}  // namespace lowmm::core
