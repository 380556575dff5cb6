// The arithmetic that the cost models are written in.
#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>

namespace lowmm::planning {

// A maximum that lets close rivals count, since limits that are near each other interfere.
inline double soft_max(std::initializer_list<double> values) {
  double sum = 0;
  for (const double value : values) sum += value * value * value * value;
  return std::sqrt(std::sqrt(sum));
}

constexpr double real(int64_t value) { return static_cast<double>(value); }
constexpr double when(bool condition, double value = 1) { return condition ? value : 0; }

}  // namespace lowmm::planning
