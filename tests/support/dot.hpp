#pragma once

#include <cstdint>
#include <functional>
#include <numeric>

namespace lowmm::test {

// In FP64. The order of the additions is free, so they need not wait for each other.
inline double dot(const float* left, const float* right, int64_t count) {
  return std::transform_reduce(left, left + count, right, 0.0, std::plus(), std::multiplies<double>());
}

}  // namespace lowmm::test
