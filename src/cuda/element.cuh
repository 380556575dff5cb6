// One element of a matrix in any format and layout: general, and slow.
#pragma once

#include <cstdint>

#include "core/codec.hpp"
#include "core/problem.hpp"

namespace lowmm::cuda {

__device__ __forceinline__ float element_at(const core::Matrix& matrix, int64_t batch, int64_t row,
                                            int64_t column) {
  return core::load(matrix.elements.data, matrix.elements.type, matrix.element_index(batch, row, column));
}

__device__ __forceinline__ float scale_at(const core::Matrix& matrix, int64_t batch, int64_t row,
                                          int64_t column) {
  if (!matrix.format.scaled) return 1.0F;
  return static_cast<const float*>(matrix.scales.data)[matrix.scale_index(batch, row, column)];
}

}  // namespace lowmm::cuda
