// An expert layer as the problems of its steps, in their order, and where their rows lie in the workspace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/grouped_problem.hpp"
#include "core/moe_problem.hpp"
#include "plan/schedule.hpp"

namespace lowmm::planning {

// A GPU casts, or quantizes to FP8 by rows or groups, inside the gather and the activation. Any other format
// takes a quantizer of its own, as every one does on a CPU.
struct MoeSteps {
  std::optional<core::RouteProblem> route;
  std::optional<core::QuantizeProblem> quantize_tokens;
  core::GatherProblem gather;
  core::GroupedProblem gate_up;
  std::optional<core::ActivateProblem> activate;
  std::optional<core::QuantizeProblem> quantize_rows;
  core::GroupedProblem down;
  core::CombineProblem combine;

  // The down GEMM and the combine take this many columns at a time, which bounds their results' bytes.
  int64_t part_columns;
  int64_t bytes;  // of the workspace, or core::kTooLarge; what follows is each step's own in turn

  int parts() const { return static_cast<int>(ceil_div(combine.columns, part_columns)); }
  core::GroupedProblem down_part(int part) const;  // only the Hopper kernels take a part of their weights
  core::CombineProblem combine_part(int part) const;
};

// `workspace` is aligned, or null for a plan.
MoeSteps steps_of(const core::MoeProblem& problem, MoeRoute route, std::byte* workspace);

// On a skinny route, the steps' GEMMs as its kernels take them.
core::ExpertGemmProblem expert_gemm_of(const core::MoeProblem& problem, const MoeSteps& steps,
                                       core::ExpertGemmProblem::Role role);

// The format that the problem's rows take before each GEMM, and the one in which a GEMM leaves them.
Format row_format(const Format& activations);
Format intermediate_format(const Format& activations);

}  // namespace lowmm::planning
