// What a kernel needs to know to read microscaled operands and convert them.
#pragma once

#include <cstdint>

#include "core/problem.hpp"

namespace lowmm::cuda {

// Where the rows of a microscaled matrix start. Strides count bytes.
struct Rows {
  const uint8_t* codes;
  const uint8_t* scales;
  int64_t batch_stride;
  int64_t row_stride;  // in atoms, that of 16 rows
  int64_t k_block_stride;
  int64_t scale_batch_stride;
  int64_t scale_row_stride;
  int64_t scale_stride;
  int block_shift;
  uint32_t k;
  bool packed;
  bool e8m0;

  static Rows of(const core::Matrix& matrix) {
    const auto byte = [&](int64_t batch, int64_t row, int64_t column) {
      return core::bytes_of(matrix.elements.type, matrix.element_index(batch, row, column));
    };
    const int64_t rows = matrix.scales_in_atoms() ? core::AtomLayout::kRows : 1;
    const int64_t first_scale = matrix.scale_index(0, 0, 0);
    return {.codes = static_cast<const uint8_t*>(matrix.elements.data),
            .scales = static_cast<const uint8_t*>(matrix.scales.data) + first_scale,
            .batch_stride = byte(1, 0, 0),
            .row_stride = byte(0, rows, 0),
            .k_block_stride = byte(0, 0, core::AtomLayout::kDepth),
            .scale_batch_stride = matrix.scale_index(1, 0, 0) - first_scale,
            .scale_row_stride = matrix.scale_index(0, rows, 0) - first_scale,
            .scale_stride = matrix.scales.column_stride,
            .block_shift = trailing_zeros(matrix.format.block_k),
            .k = static_cast<uint32_t>(matrix.k),
            .packed = matrix.packing != Packing::plain,
            .e8m0 = matrix.format.narrow_scale == DType::e8m0};
  }
};

// What an MXFP4 value is divided by when it is upcast, so that BF16 holds it at any scale.
inline constexpr float kMxfp4Gain = 8;

// All that upcast operands leave out, as one scale: either global scale alone may overflow an accumulator.
struct Gain {
  core::Array a;
  core::Array w;
  float factor;

  static Gain of(const core::GemmProblem& problem, bool upcasts_weights) {
    const auto factor = [](const core::Matrix& matrix) {
      return matrix.format.narrow_scale == DType::e8m0 ? kMxfp4Gain : 1;
    };
    return {problem.a.global_scale, problem.w.global_scale,
            factor(problem.a) * (upcasts_weights ? factor(problem.w) : 1)};
  }

  LOWMM_HD static const float* address(const core::Array& global, int batch) {
    return static_cast<const float*>(global.data) + batch * global.batch_stride;
  }

  LOWMM_HD float at(int batch) const {
    return (a.present() ? *address(a, batch) : 1) * (w.present() ? *address(w, batch) : 1) * factor;
  }
};

}  // namespace lowmm::cuda
