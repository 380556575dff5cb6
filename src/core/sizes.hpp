// Arithmetic on sizes that a caller chose, and their text in messages.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "lowmm/view.hpp"

namespace lowmm::core {

// No tensor has this many bytes. The room above it lets later code pad and add without checks.
inline constexpr int64_t kTooLarge = int64_t{1} << 61;

// Saturating arithmetic: both take non-negative values, and stop at kTooLarge.
inline int64_t capped_product(int64_t x, int64_t y) {
  int64_t product = 0;
  return __builtin_mul_overflow(x, y, &product) ? kTooLarge : std::min(product, kTooLarge);
}
inline int64_t capped_sum(int64_t x, int64_t y) {
  return std::min(std::min(x, kTooLarge) + std::min(y, kTooLarge), kTooLarge);
}

// Why no dense tensor has this shape, or null. An empty one's other dimensions count, as its strides do.
const char* shape_fault(DType type, const Dims& shape);

std::string text(const Dims& dims);  // "[2, 3]"
std::string text(Device device);     // "cpu" or "cuda:0"

}  // namespace lowmm::core
