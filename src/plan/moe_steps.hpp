// An expert layer as the problems of its steps, in their order, and where their rows lie in the workspace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/grouped_problem.hpp"
#include "core/moe_problem.hpp"

namespace lowmm::planning {

// A GPU casts, or quantizes to FP8 by rows or groups, inside the gather and the SwiGLU. Any other format
// takes a quantizer of its own, as every one does on a CPU.
struct MoeSteps {
  std::optional<core::QuantizeProblem> quantize_tokens;
  core::GatherProblem gather;
  core::GroupedProblem gate_up;
  core::SwigluProblem swiglu;
  std::optional<core::QuantizeProblem> quantize_rows;
  core::GroupedProblem down;
  core::CombineProblem combine;

  int64_t expected_size;  // of an expert that is chosen at all, under random routing
  int64_t bytes;          // of the workspace, or core::kTooLarge; what follows is each step's own in turn
};

// `workspace` is aligned, or null for a plan.
MoeSteps steps_of(const core::MoeProblem& problem, std::byte* workspace);

}  // namespace lowmm::planning
