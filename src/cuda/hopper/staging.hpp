// Shared memory layouts of upcast tokens, block scales, and accumulators in the epilogue. A unit is one
// warp's 16 rows by 8 columns, and a quad is four outputs adjacent along N.
#pragma once

#include "core/portability.hpp"
#include "plan/hopper_launch.hpp"

namespace lowmm::cuda::hopper {

// Where TMA would put the first half of a token's `vector`-th 16 elements of 16 bits, in a stage of two
// boxes.
LOWMM_HD int upcast_offset(int block_m, int token, int vector) {
  return ((vector >> 2) * block_m + token) * planning::kStageBytes + ((2 * vector ^ token) & 7) * 16;
}

// A row's block scale in a box under the 32-byte swizzle. `first` is where row 0 has that stage's.
inline constexpr int kBoxedScalePitch = 4 * planning::kScaleChunkStages;
LOWMM_HD int boxed_scale_offset(int first, int row) {
  return (first ^ (row & 4) * 4) + row * kBoxedScalePitch;
}

// 16-bit outputs for a TMA store: 64 tokens by 64 weights under the 128-byte swizzle. This is the
// stmatrix row that a lane names for units `unit` and `unit` + 1 of the buffer.
template <bool kSwapAB>
LOWMM_HD int narrow_offset(int warp, int lane, int unit) {
  const int lower = lane / 8 % 2;
  const int second = lane / 16;
  const int token = (kSwapAB ? unit + second : warp * 2 + lower) * 8 + lane % 8;
  const int piece = kSwapAB ? warp * 2 + lower : unit + second;
  return token * 128 + (piece ^ lane % 8) * 16;
}

// FP32 accumulators under swap-AB: a lane's four values of a unit stay together, as 16 bytes.
struct ColumnUnit {
  LOWMM_HD static int write_offset(int lane) { return 16 * (lane / 4 % 4 * 8 + lane / 16 * 4 + lane % 4); }

  // Where the quad that a lane reads lies in the unit, and the i-th of its values in memory.
  LOWMM_HD static int token(int lane) { return lane / 4; }
  LOWMM_HD static int weight(int lane) { return lane % 4 * 4; }
  LOWMM_HD static int read_offset(int lane, int i) {
    return 16 * (i * 8 + lane % 2 * 4 + lane / 8) + 4 * (lane / 2 % 2 * 2 + lane / 4 % 2);
  }
};

// The same without swap-AB.
struct RowUnit {
  LOWMM_HD static int token(int lane) { return lane / 2; }
  LOWMM_HD static int weight(int lane) { return lane % 2 * 4; }
  LOWMM_HD static int write_offset(int lane) { return 16 * (lane % 2 * 16 + lane / 2); }
  LOWMM_HD static int read_offset(int lane, int i) {
    return 16 * (i / 2 * 16 + lane % 16) + 4 * (lane / 16 * 2 + i % 2);
  }
};

// FP32 accumulators without swap-AB: four units side by side, row-major.
struct RowUnits {
  LOWMM_HD static int offset(int row, int column) { return 4 * (row * 32 + (column ^ row % 4 * 8)); }
};

}  // namespace lowmm::cuda::hopper
