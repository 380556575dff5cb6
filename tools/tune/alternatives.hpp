// The plans among which the planner chooses for one part of a case.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plan/planner.hpp"

namespace lowmm::tune {

struct Alternative {
  planning::Schedule schedule;
  std::string text;  // of an expert layer, only that of the part's GEMM
  uint32_t key = 0;  // a hash of that
};

// In the planner's order, its choice first. The portable and naive kernels and the general route are left
// out.
std::vector<Alternative> alternatives(const planning::Request& request, int part);

}  // namespace lowmm::tune
