// One operand as the portable kernel reads it, and which of its bytes each thread copies.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "core/packed_layout.hpp"
#include "core/portability.hpp"
#include "core/problem.hpp"
#include "cuda/alignment.hpp"
#include "cuda/extent.hpp"
#include "plan/portable_layout.hpp"

namespace lowmm::cuda::portable {

// The widest copy that the rows' alignment allows.
enum class Access : uint8_t { vectors, words, elements };

struct Side {
  static constexpr int kSlabBytes = core::SlabLayout::kSlabBytes;

  // These count bytes. A plain matrix is one whose slabs follow each other within a row.
  const std::byte* data;
  int64_t batch_stride;
  int64_t row_stride;
  int64_t slab_stride;
  int64_t column_stride;
  int64_t row_bytes;
  DType type;
  Access access;

  core::Array scales;
  int block_rows_shift;  // block sides are powers of two
  int block_k_shift;

  planning::PanelLayout panel;

  static Side of(const core::Matrix& matrix, const planning::PanelLayout& panel) {
    const int64_t size = core::element_bytes(matrix.elements.type);
    const auto bytes_to = [&](int64_t batch, int64_t row, int64_t column) {
      return matrix.element_index(batch, row, column) * size;
    };
    const Access narrow = rows_aligned(matrix, 4) ? Access::words : Access::elements;
    return {.data = static_cast<const std::byte*>(matrix.elements.data),
            .batch_stride = bytes_to(1, 0, 0),
            .row_stride = bytes_to(0, 1, 0),
            .slab_stride = bytes_to(0, 0, kSlabBytes / size),
            .column_stride = bytes_to(0, 0, 1),
            .row_bytes = matrix.k * size,
            .type = matrix.elements.type,
            .access = rows_aligned(matrix, 16) ? Access::vectors : narrow,
            .scales = matrix.format.scaled ? matrix.scales : core::Array{},
            .block_rows_shift = shift_of(matrix.format.block_rows),
            .block_k_shift = shift_of(matrix.format.block_k),
            .panel = panel};
  }

  LOWMM_HD const float* scale(int64_t batch, int64_t row, int64_t column) const {
    return static_cast<const float*>(scales.data) +
           scales.index(batch, row >> block_rows_shift, column >> block_k_shift);
  }

 private:
  // A side of 0 spans the axis, so every index falls in block 0.
  static int shift_of(int64_t side) { return side == 0 ? 63 : std::countr_zero(static_cast<uint64_t>(side)); }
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

  LOWMM_HD Cursor(const Side& side, const Rows& rows, int thread) : side_(side) {
    static_assert(kThreads % kDepth == 0, "a row's units must divide among the threads");
    const int units_in_row = kThreads / row_step();
    const int row = thread / units_in_row;
    byte_ = thread % units_in_row * unit_bytes();
    offset_ = side.panel.offset(row, byte_);
    units_ = ceil_div(rows.count - row, row_step());
    row_ = side.data + rows.batch * side.batch_stride + (rows.first + row) * side.row_stride;
  }

  LOWMM_HD int unit_bytes() const { return side_.access == Access::vectors ? 16 : 4; }
  LOWMM_HD int units() const { return units_; }
  LOWMM_HD int offset() const { return offset_; }  // of the first unit in a stage
  LOWMM_HD int offset_step() const { return row_step() * side_.panel.pitch(); }
  LOWMM_HD int64_t source_step() const { return row_step() * side_.row_stride; }

  // For the stage that starts at `column` of K.
  LOWMM_HD Unit unit(int64_t column) const {
    const int shift = side_.panel.element_shift;
    const int64_t byte = (column << shift) + byte_;
    if (byte >= side_.row_bytes) return {row_, 0};  // even an address that is not read lies inside
    const auto slab = static_cast<int64_t>(static_cast<uint64_t>(byte) / Side::kSlabBytes);
    const int element = static_cast<int>(byte & (Side::kSlabBytes - 1)) >> shift;
    return {row_ + slab * side_.slab_stride + element * side_.column_stride,
            cut(unit_bytes(), side_.row_bytes - byte)};
  }

 private:
  LOWMM_HD int row_step() const { return kThreads / kDepth * unit_bytes() >> side_.panel.element_shift; }

  const Side& side_;
  const std::byte* row_;
  int byte_;
  int offset_;
  int units_;
};

}  // namespace lowmm::cuda::portable
