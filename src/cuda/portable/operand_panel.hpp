// One operand as the portable kernel reads it, and which of its bytes each thread copies.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/packed_layout.hpp"
#include "core/portability.hpp"
#include "core/problem.hpp"
#include "cuda/alignment.hpp"
#include "cuda/extent.hpp"
#include "plan/portable_layout.hpp"

namespace lowmm::cuda::portable {

// The widest copy that the rows' alignment allows. Four-bit elements are not copied but dequantized.
enum class Access : uint8_t { vectors, words, elements, dequantized };

struct OperandPanel {
  static constexpr int kKBlockBytes = core::KBlockLayout::kKBlockBytes;

  // The strides count bytes. A plain matrix is one whose K blocks follow each other within a row.
  const std::byte* data;
  int64_t batch_stride;
  int64_t row_stride;
  int64_t k_block_stride;
  int64_t column_stride;
  int64_t row_bytes;
  Access access;
  bool copies_scales;  // a stage needs one for each row, which lies in a plain FP32 array

  core::Matrix matrix;
  planning::PanelLayout panel;

  static OperandPanel of(const core::Matrix& matrix, const planning::PanelLayout& panel) {
    const int64_t size = core::element_bytes(matrix.elements.type);
    const auto bytes_to = [&](int64_t batch, int64_t row, int64_t column) {
      return matrix.element_index(batch, row, column) * size;
    };
    return {.data = static_cast<const std::byte*>(matrix.elements.data),
            .batch_stride = bytes_to(1, 0, 0),
            .row_stride = bytes_to(0, 1, 0),
            .k_block_stride = bytes_to(0, 0, kKBlockBytes / size),
            .column_stride = bytes_to(0, 0, 1),
            .row_bytes = matrix.k * size,
            .access = access_to(matrix),
            .copies_scales =
                matrix.scales.type == DType::f32 && panel.scale_count == 1 && !matrix.scales_in_atoms(),
            .matrix = matrix,
            .panel = panel};
  }

 private:
  static Access access_to(const core::Matrix& matrix) {
    if (bit_width(matrix.elements.type) == 4) return Access::dequantized;
    if (rows_aligned(matrix, 16)) return Access::vectors;
    return rows_aligned(matrix, 4) || matrix.elements.type == DType::f32 ? Access::words : Access::elements;
  }
};

struct Operands {
  OperandPanel a;
  OperandPanel w;
  int promotion_mask;      // accumulators are promoted where a column of K has none of these bits
  core::AtomLayout atoms;  // of w
};

// The rows of an operand that one tile takes.
struct Rows {
  int64_t batch;
  int64_t first;
  int count;  // cut at the matrix's edge
};

// A thread copies one unit, of 16 bytes or 4, from the same place in every few rows of a panel.
// Rows past the edge are left as they are, since they reach no stored output.
template <int kDepth, int kThreads>
class Cursor {
 public:
  // The thread's unit in its first row.
  struct Unit {
    const std::byte* source;
    int valid_bytes;  // the rest lies past K and must become zeros
  };

  LOWMM_HD Cursor(const OperandPanel& operand, const Rows& rows, int thread) : operand_(operand) {
    static_assert(kThreads % kDepth == 0, "a row's units must divide among the threads");
    const int units_in_row = kThreads / row_step();
    const int row = thread / units_in_row;
    byte_ = thread % units_in_row * unit_bytes();
    offset_ = operand.panel.offset(row, byte_);
    units_ = ceil_div(rows.count - row, row_step());
    row_ = operand.data + rows.batch * operand.batch_stride + (rows.first + row) * operand.row_stride;
  }

  LOWMM_HD int unit_bytes() const { return operand_.access == Access::vectors ? 16 : 4; }
  LOWMM_HD int units() const { return units_; }
  LOWMM_HD int offset() const { return offset_; }  // of the first unit in a stage
  LOWMM_HD int offset_step() const { return row_step() * operand_.panel.pitch(); }
  LOWMM_HD int64_t source_step() const { return row_step() * operand_.row_stride; }

  // For the stage that starts at `column` of K.
  LOWMM_HD Unit unit(int64_t column) const {
    const int shift = operand_.panel.element_shift;
    const int64_t byte = (column << shift) + byte_;
    const auto k_block = static_cast<int64_t>(static_cast<uint64_t>(byte) / OperandPanel::kKBlockBytes);
    const auto in_k_block = static_cast<int>(byte & (OperandPanel::kKBlockBytes - 1));
    const int64_t offset =
        k_block * operand_.k_block_stride +
        (operand_.access == Access::vectors ? in_k_block : (in_k_block >> shift) * operand_.column_stride);
    const bool inside = byte < operand_.row_bytes;  // even an unread address must be valid
    return {row_ + (inside ? offset : 0), inside ? cut(unit_bytes(), operand_.row_bytes - byte) : 0};
  }

 private:
  LOWMM_HD int row_step() const { return kThreads / kDepth * unit_bytes() >> operand_.panel.element_shift; }

  const OperandPanel& operand_;
  const std::byte* row_;
  int byte_;
  int offset_;
  int units_;
};

}  // namespace lowmm::cuda::portable
