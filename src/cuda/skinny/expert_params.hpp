// The one argument of every expert kernel, and the look-up of the kernels.
#pragma once

#include <array>

#include "core/moe_problem.hpp"
#include "cuda/moe/router_params.hpp"
#include "cuda/skinny/params.hpp"
#include "plan/expert_launch.hpp"

namespace lowmm::cuda::skinny {

// In `layer`, the rows of the weight scales and of the bias are the experts', and `units` are a batch's.
struct ExpertParams {
  Params layer;
  int64_t expert_stride;  // of the weights, in bytes
  int ring_bytes;
  int ring_depth;
  int listing_warps;
  bool first;  // of the layer's two GEMMs
  bool combines;
  SmallDivisor slots;
  SmallDivisor batch_rows;
  SmallDivisor batch_units;
  core::Choices choices;
  moe::RouterParams router;
  core::ChoiceTable table;
  Floats previous;  // the output's own values, where they are added
};

// A CTA's part of a batch, in shared memory. One with no members ends the list.
struct alignas(16) Batch {
  int first_unit;
  int end_unit;
  int16_t members;
  int16_t rows;
  int token;                                              // where the kernel combines
  std::array<int, SkinnyLaunch::kMostPanelRows> sources;  // rows of A
  std::array<int16_t, SkinnyLaunch::kMostPanelRows> choices;
  std::array<int16_t, SkinnyLaunch::kMostPanelRows> experts;
  std::array<float, SkinnyLaunch::kMostPanelRows> weights;
};
static_assert(sizeof(Batch) == planning::ExpertLaunch::kBatchBytes);

using ExpertKernel = void (*)(ExpertParams);
ExpertKernel bf16_expert_kernel(SkinnyLoop loop);
ExpertKernel fp16_expert_kernel(SkinnyLoop loop);

}  // namespace lowmm::cuda::skinny
