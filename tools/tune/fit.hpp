// Fits the cost model's constants to sweeps.
#pragma once

#include <span>
#include <string>

#include "tune/problem.hpp"

namespace lowmm::tune {

// A constant on which no problem depends keeps its value.
planning::Costs fit(std::span<const Problem> problems, const planning::Costs& start, int iterations);

// The text of plan/costs.hpp with these values. Throws BadInput if it is another file's.
std::string with_values(const std::string& header, const planning::Costs& costs);

}  // namespace lowmm::tune
