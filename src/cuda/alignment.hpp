#pragma once

#include <cstdint>

#include "core/problem.hpp"

namespace lowmm::cuda {

// The columns are contiguous, and every row starts on a multiple of `bytes`.
template <class Void>
bool rows_aligned(const core::BasicArray<Void>& array, int bytes) {
  return array.column_stride == 1 && reinterpret_cast<uintptr_t>(array.data) % bytes == 0 &&
         core::bytes_of(array.type, array.row_stride) % bytes == 0 &&
         core::bytes_of(array.type, array.batch_stride) % bytes == 0;
}

// The same for a matrix and `bytes` up to 16, to which a packed matrix is always aligned.
template <class Void>
bool rows_aligned(const core::BasicMatrix<Void>& matrix, int bytes) {
  return matrix.packing != Packing::plain || rows_aligned(matrix.elements, bytes);
}

}  // namespace lowmm::cuda
