// A grouped problem as the planner sees it: its limits, and nothing of the values that divide it.
#pragma once

#include <cstdint>
#include <span>

#include "core/grouped_problem.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

struct GroupedTraits {
  GemmTraits gemm;  // with a matrix for each group; of a list, the greatest of each size
  Groups::Kind kind = Groups::sizes;
  Groups::Axis axis = Groups::m;
  bool list = false;
  bool scatter = false;
  bool constant = false;  // the groups' values
  // As OperandTraits::tma, for a plain operand whose rows are contiguous and whose K is not.
  bool a_transposed = false;
  bool w_transposed = false;
  int64_t expected_size = 1;  // of a group that is not empty

  int64_t num_groups() const { return gemm.batch; }
  int64_t extent() const { return axis == Groups::m ? gemm.m : gemm.k; }

  // The groups that are not empty, as a batch of the expected size.
  GemmTraits expected_gemm() const;

  // The most tiles of `side` that the groups can take along their axis, where equal ids are adjacent.
  int64_t most_tiles(int block) const;

  friend bool operator==(const GroupedTraits&, const GroupedTraits&) = default;
};

// `expected_size` is the caller's, or 0.
GroupedTraits traits_of(const core::GroupedProblem& problem, int64_t expected_size);
GroupedTraits traits_of(std::span<const core::GemmProblem> list);  // not empty

}  // namespace lowmm::planning
