// Submatrix views (windows) of plain arrays and matrices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/problem.hpp"

namespace lowmm::core {

// The array that starts at an element.
template <class Void>
BasicArray<Void> starting_at(BasicArray<Void> array, int64_t batch, int64_t row, int64_t column) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  if (array.data != nullptr)
    array.data = static_cast<Byte*>(array.data) + bytes_of(array.type, array.index(batch, row, column));
  return array;
}

inline Array read_only(const MutableArray& array) {
  return {array.data, array.type, array.batch_stride, array.row_stride, array.column_stride};
}

inline Matrix read_only(const MutableMatrix& matrix) {
  return {.elements = read_only(matrix.elements),
          .scales = read_only(matrix.scales),
          .format = matrix.format,
          .rows = matrix.rows,
          .k = matrix.k,
          .offsets = read_only(matrix.offsets),
          .global_scale = read_only(matrix.global_scale)};
}

// With K = 0 no scale covers an element, so whatever the scales hold must not reach the result.
constexpr Matrix no_elements(int64_t rows) {
  return {.elements = {.type = DType::bf16, .column_stride = 1},
          .scales = {},
          .format = {DType::bf16},
          .rows = rows};
}

// A window may start only at a multiple of this many columns.
constexpr int64_t window_step(const Format& format) {
  if (format.block_k != 0) return format.block_k;
  return is_4bit(format.element) ? 2 : 1;
}

// A submatrix. Its rows must start a block of scales, or lie within one.
inline Matrix window(Matrix matrix, int64_t batch, int64_t row, int64_t rows, int64_t column, int64_t k) {
  if (k == 0) return no_elements(rows);
  matrix.elements = starting_at(matrix.elements, batch, row, column);
  for (Array* part : {&matrix.scales, &matrix.offsets})
    *part = starting_at(*part, batch, matrix.row_block(row), matrix.k_block(column));
  matrix.global_scale = starting_at(matrix.global_scale, batch, 0, 0);
  matrix.rows = rows;
  matrix.k = k;
  return matrix;
}

}  // namespace lowmm::core
