// The casts stated as a search among the reference decoder's values, with no bit tricks.
#pragma once

#include <cstdint>
#include <vector>

#include "lowmm/view.hpp"

namespace lowmm::test {

double decoded(DType type, uint32_t code);

double largest_value(DType type);  // of a 4- or 8-bit element type

// Ties go to the even code. NaN has all bits but the sign set, or is 0 in a type without one.
uint32_t nearest_code(DType type, double value);

// Every value of the type and every tie, with their FP32 neighbours and in both signs; and FP32's extremes.
std::vector<float> rounding_boundaries(DType type);

}  // namespace lowmm::test
