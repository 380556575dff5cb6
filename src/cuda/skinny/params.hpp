// The one argument of every skinny kernel, and the look-up of the kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/linear_problem.hpp"
#include "cuda/atom_scales.hpp"
#include "cuda/floats.hpp"
#include "cuda/small_divisor.hpp"
#include "plan/skinny_launch.hpp"

namespace lowmm::cuda::skinny {

using planning::SkinnyLaunch;
using planning::SkinnyLoop;

// A unit is what CTAs are dealt: a tile of 16 rows, or a gate tile with its up tile.
struct Weights {
  const std::byte* data;
  int64_t step_stride;   // in bytes
  int64_t slice_stride;  // from one of a warp's steps to its next
  int64_t unit_stride;
  int64_t up_tile;    // from a unit's gate tile
  int64_t row_pitch;  // in a tile that is no atom
  int steps;
  int slot_bytes;
  int slot_pitch;
  bool constant;
  AtomScales atoms;

  core::Array block_scales;  // of 8-bit weights: [row >> row_shift, step]
  int row_shift;
};

struct Tokens {
  enum Quantizer : uint8_t { none, by_row, by_group, given };  // to E4M3

  core::Array x;
  int count;
  int count_shift;  // of the least power of two that is not below `count`
  int k;
  Quantizer quantizer;
  core::Norm norm;
  core::Array scales;  // of an x that is E4M3 already, or the given one
  bool scaled_along_k;
};

struct Outputs {
  Floats values;
  Floats weight_scales;  // FP32
  Floats bias;
  Floats residual;
  core::ActivationRule act;
  int columns;
  int up_row;        // from a gate row to its up row, in a pass
  int column_shift;  // of the least power of two that covers a pass's columns
};

struct Params {
  int units;        // of every CTA
  int extra_units;  // the CTAs that have one more
  int pair_shift;   // 1 if a unit has two tiles
  int pass_tiles;
  SmallDivisor k_slices;
  int blocks;
  int panel_blocks;
  int last_panel;  // its first block
  int n;
  planning::SkinnyLayout shared;
  Weights weights;
  Tokens tokens;
  Outputs outputs;
};

using Kernel = void (*)(Params);
Kernel bf16_kernel(SkinnyLoop loop);
Kernel fp16_kernel(SkinnyLoop loop);

}  // namespace lowmm::cuda::skinny
