// The packed order of weights on a GPU: [batch][slab of 128 bytes of K][row][128 bytes].
// Rows are padded to 16 and the last slab to 128 bytes, with zeros. A tile of any height is
// therefore one contiguous run, and the tiles that all SMs read at one time are neighbours.
// The scales follow the elements, dense and row-major.
#pragma once

#include <cstdint>

#include "core/portability.hpp"
#include "lowmm/operand.hpp"

namespace lowmm::core {

inline constexpr Packing kSlabPacking{1};

struct SlabLayout {
  static constexpr int kSlabBytes = 128;
  static constexpr int kRowMultiple = 16;

  int64_t padded_rows;
  int64_t slabs;

  LOWMM_HD static SlabLayout of(int64_t rows, int64_t row_bytes) {
    return {round_up(rows, kRowMultiple), ceil_div(row_bytes, kSlabBytes)};
  }

  LOWMM_HD int64_t matrix_bytes() const { return slabs * padded_rows * kSlabBytes; }

  // Where byte `byte` of row `row` lies in its matrix.
  LOWMM_HD int64_t offset(int64_t row, int64_t byte) const {
    return (byte / kSlabBytes * padded_rows + row) * kSlabBytes + byte % kSlabBytes;
  }
};

}  // namespace lowmm::core
