// The steps of a SortLaunch, and what lies between them in the workspace.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/grouped_problem.hpp"
#include "core/moe_problem.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

struct SortSteps {
  // The device copies the ids into one of these, and fills the other with -1.
  int* ids_in_place;
  int* ids_to_sort;
  core::GroupedProblem in_place;
  core::GatherProblem gather;
  core::GroupedProblem sorted;  // its rows then go where gather.table says that they came from
  int64_t bytes;
};

// For ids with no scatter, and tokens whose scales all groups share.
SortSteps sort_steps_of(const core::GroupedProblem& problem, std::byte* workspace);

struct SortTraits {
  GemmTraits sorted;
  int64_t bytes = 0;
};
SortTraits sort_traits_of(const GemmTraits& traits);

}  // namespace lowmm::planning
