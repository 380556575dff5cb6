// The one argument of every Hopper kernel. It travels by value, so a captured graph owns its copy.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "core/problem.hpp"
#include "cuda/hopper/scheduler.hpp"
#include "cuda/ptx/wgmma_type.hpp"
#include "plan/hopper_launch.hpp"

namespace lowmm::cuda::hopper {

// One operand as a tensor of bytes. Stage s of batch b starts at x = s * x_step and
// z = s * z_step + b * z_batch, which covers the plain layout and the packed one.
struct Feed {
  CUtensorMap map;
  int x_step;
  int z_step;
  int z_batch;

  bool constant;
};

// FP32 scales [batch, row >> row_shift, stage]. Null where the operand has none of this kind.
struct Scales {
  const float* data;
  int64_t batch_stride;
  int64_t row_stride;
  int64_t step_stride;
  int row_shift;
  bool quads;  // any four stages from a multiple of four are one aligned access
};

struct Params {
  Feed tokens;
  Feed weights;
  CUtensorMap out_map;

  Scheduler scheduler;
  planning::SharedLayout shared;
  int m;
  int n;
  int stages;
  int staging;
  ptx::MmaType mma_type;
  bool tma_store;
  bool quad_store;  // any four outputs from a multiple of four are one aligned access
  bool reuse_ring;
  bool early;
  bool has_factors;
  bool has_vectors;

  Scales token_factors;  // vary along K, so the main loop applies them
  Scales weight_factors;
  Scales token_scales;  // the epilogue applies these and the bias
  Scales weight_scales;
  core::Array bias;
  core::Output out;  // without the bias
};

}  // namespace lowmm::cuda::hopper
