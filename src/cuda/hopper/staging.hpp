// Where sums wait in shared memory on their way out. No layout here has a bank conflict.
// A unit is one warp's 16 rows by 8 columns, and a quad is four outputs adjacent along N.
#pragma once

#include "core/portability.hpp"
#include "plan/hopper_launch.hpp"

namespace lowmm::cuda::hopper {

// 16-bit outputs for a TMA store: 64 tokens by 64 weights under the 128-byte swizzle. This is the
// stmatrix row that a lane names for units `unit` and `unit` + 1 of the buffer.
template <bool kWeightsOnRows>
LOWMM_HD int narrow_offset(int warp, int lane, int unit) {
  const int lower = lane / 8 % 2;
  const int second = lane / 16;
  const int token = (kWeightsOnRows ? unit + second : warp * 2 + lower) * 8 + lane % 8;
  const int piece = kWeightsOnRows ? warp * 2 + lower : unit + second;
  return token * 128 + (piece ^ lane % 8) * 16;
}

// FP32 sums with weights on the rows: a lane's four sums of a unit stay together, as 16 bytes.
struct ColumnUnit {
  LOWMM_HD static int write_offset(int lane) { return 16 * (lane / 4 % 4 * 8 + lane / 16 * 4 + lane % 4); }

  // A lane reads the quad of token lane / 4 and weights lane % 4 * 4, ...; this is its i-th sum.
  LOWMM_HD static int read_offset(int lane, int i) {
    const int token = lane / 4;
    const int quad = lane % 4;
    return 16 * (i * 8 + quad % 2 * 4 + token / 2) + 4 * (quad / 2 * 2 + token % 2);
  }
};

// FP32 sums with tokens on the rows: four units side by side, row-major.
struct RowUnits {
  LOWMM_HD static int offset(int row, int column) { return 4 * (row * 32 + (column ^ row % 4 * 8)); }
};

}  // namespace lowmm::cuda::hopper
