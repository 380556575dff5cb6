// A linear layer as the problems of its steps, and where their results lie in the workspace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/linear_problem.hpp"
#include "plan/pieces.hpp"
#include "plan/schedule.hpp"

namespace lowmm::planning {

// A GPU's norm also quantizes to FP8 or INT8, unless rows share a scale that must be searched for. Otherwise
// it writes FP32 for a quantizer.
struct PrologueSteps {
  std::optional<core::NormProblem> normalize;
  std::optional<core::QuantizeProblem> quantize;
};

PrologueSteps steps_of(const core::NormProblem& problem, Pieces& pieces);

struct LinearSteps {
  PrologueSteps prologue;
  core::LinearProblem gemm;  // with what is fused into it
  std::optional<core::EpilogueProblem> epilogue;

  int64_t bytes;  // of the workspace, or core::kTooLarge; what follows is each step's own in turn
};

// `workspace` is aligned, or null for a plan.
LinearSteps steps_of(const core::LinearProblem& problem, LinearRoute route, std::byte* workspace);

}  // namespace lowmm::planning
