// The one argument of every Hopper kernel. It travels by value, so a captured graph owns its copy.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

#include "core/activation_rule.hpp"
#include "core/conv_problem.hpp"
#include "core/group_table.hpp"
#include "core/problem.hpp"
#include "cuda/atom_scales.hpp"
#include "cuda/condition_flags.hpp"
#include "cuda/convert/rows.hpp"
#include "cuda/hopper/halo.hpp"
#include "cuda/hopper/scheduler.hpp"
#include "cuda/ptx/wgmma_type.hpp"
#include "plan/hopper_launch.hpp"

namespace lowmm::cuda::hopper {

// One operand as a tensor of bytes. Stage s of batch b starts at x = s * x_step and
// z = s * z_step + b * z_batch, which covers the plain layout and the packed one.
struct TmaOperand {
  CUtensorMap map;
  // TMA is slow at rows past the edge, so the share that the edge cuts has shorter boxes. They are those of
  // `map` if there is no other share.
  CUtensorMap edge_map;
  int rows;   // past these a slot keeps stale values, whose results are never stored
  int share;  // the rows of a tile that one CTA loads
  int x_step;
  int z_step;
  int z_batch;
  int row_shift;       // y counts atoms where the rows lie in them
  uint32_t receivers;  // the multicast mask, from the first CTA that shares the loads
  bool constant;
  bool evict_first;
};

// Which dequantizer a kernel of the `dequant` family runs.
enum class Dequantizer : uint8_t {
  int4_g128,    // scales, and any offsets, have the tokens' type; under mma.sync, scales alone have any
  int4_groups,  // the same, with smaller groups
  int4_mixed,   // all other INT4
  mxfp4,
  nvfp4,
  e4m3,
  e4m3_blocks,
  int8
};
inline constexpr int kVariants = static_cast<int>(Dequantizer::int8) + 1;

// What dequantizers need to know about packed 4-bit weights.
struct Atoms : AtomScales {
  int bytes;
  core::Array scales;  // the data and strides apply where scale_groups is 0
  core::Array offsets;
};

// Words of scales [batch, row >> row_shift, stage], each an FP32 value or the stage's four E8M0 bytes.
// Null where the operand has none of this kind.
struct Scales {
  const std::byte* data;
  int64_t batch_stride;  // in bytes
  int64_t row_stride;
  int64_t step_stride;
  int row_shift;
  bool quads;  // any four stages from a multiple of four are one aligned access
  int bytes;   // if not 0, a row is this many E8M0 bytes that do not make words
};

// MXFP4 or NVFP4 tokens that the kernel upcasts itself. They are all in one tile.
struct NarrowTokens {
  Rows rows;
  SmallDivisor count;
  Gain gain;
};

// Row r of the tokens starts at data + rows[r] * pitch.
struct Gather {
  const std::byte* data;
  const uint32_t* rows;
  uint32_t pitch;
};

// A convolution's windows. K is cut into slices of one tap's channels, of which a stage has one or several.
struct Windows {
  SmallDivisor output[3];  // depth, height and width
  SmallDivisor window_h, window_w, tap_slices;
  core::Dims3 stride, dilation, pad_before;
  int batch_pixels;  // from one matrix of the output to the next
  int slices;
  int slice_bytes;
  int slice_width;  // in the tensor map's elements
  int stage_slices;

  // The tokens' wgmma descriptors: the high word, and what each 32 bytes of a stage add to the low one.
  uint32_t layout;
  uint32_t steps[4];
};

// The fields' order keeps what each warp role needs first within few lines of the constant cache.
struct Params {
  TmaOperand tokens;
  TmaOperand weights;
  CUtensorMap out_map;

  Scheduler scheduler;
  planning::SharedLayout shared;
  ConditionFlags condition;
  int working_ctas;
  int n;
  int stages;
  int staging;
  int out_batch;     // what a step of the batch adds to the z of out_map
  int weight_bytes;  // in a stage
  int pace_cycles;
  ptx::MmaType mma_type;
  Dequantizer dequantizer;
  bool tma_store;
  bool clips_stores;  // out_map can end a box at any row
  bool quad_store;    // any four outputs from a multiple of four are one aligned access
  bool plain_store;   // quad_store for all outputs, with no FP32 addend and no redirection
  bool planar_store;  // with contiguous tokens and no `accumulate`
  bool redirects;     // each row of a group goes to its own place, or nowhere
  bool split_k_epilogue;
  bool reuse_ring;
  bool pdl_early;
  bool has_block_scales;
  bool has_block_scale_map;
  bool has_epilogue_scales;
  bool has_groups;
  bool upcasts;
  bool gathers;

  core::Output out;  // without the bias
  Atoms atoms;
  Scales a_block_scales;  // vary along K, so the main loop applies them
  Scales w_block_scales;
  Scales token_scales;  // the epilogue applies these and the bias
  Scales weight_scales;
  core::Array bias;
  core::ActivationRule act;

  core::GroupRule groups;
  const core::GroupEntry* group_table;  // where a pre-pass has found the spans
  Windows windows;
  NarrowTokens narrow_tokens;
  Gather gather;
  int token_row_bytes;
  CUtensorMap block_scale_map;  // the block scales of the operand on the MMA's rows
  Halo halo;
};

// W may have rows past the problem's N.
Params params_of(const core::GemmProblem& problem, const planning::HopperLaunch& plan);
Params params_of(const core::ConvProblem& problem, const planning::HopperLaunch& plan);

}  // namespace lowmm::cuda::hopper
