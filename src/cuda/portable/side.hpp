// One operand as the portable kernel reads it, and which thread copies which bytes of a panel.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "core/packed_layout.hpp"
#include "core/portability.hpp"
#include "core/problem.hpp"
#include "cuda/alignment.hpp"
#include "plan/portable_layout.hpp"

namespace lowmm::cuda::portable {

// The widest copy that the rows' alignment allows.
enum class Access : uint8_t { vectors, words, elements };

// The part of an operand that one stage holds.
struct Window {
  int64_t batch;
  int64_t row;
  int rows;  // cut at the matrix's edge
  int64_t column;
};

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

  // Calls copy(offset in the stage, source, valid bytes) for this thread's units of kUnit bytes. Bytes past
  // K must become zeros. Rows past the edge are left as they are, since they reach no stored output.
  template <int kUnit, int kDepth, int kThreads, class Copy>
  LOWMM_HD void for_each_unit(const Window& window, int thread, const Copy& copy) const {
    constexpr int kNarrowUnits = kDepth / kUnit;  // in a row of one-byte elements
    static_assert(kThreads % (2 * kNarrowUnits) == 0);
    const int shift = panel.element_shift;
    const int first_row = thread / kNarrowUnits >> shift;
    const int row_step = kThreads / kNarrowUnits >> shift;
    const int byte = (thread & ((kNarrowUnits << shift) - 1)) * kUnit;

    const int64_t wanted = (window.column << shift) + byte;
    const int64_t left = row_bytes - wanted;
    const int valid = left >= kUnit ? kUnit : static_cast<int>(left > 0 ? left : 0);
    const auto at = static_cast<uint64_t>(valid > 0 ? wanted : 0);  // even an unread address is inside
    const std::byte* source = data + window.batch * batch_stride + (window.row + first_row) * row_stride +
                              static_cast<int64_t>(at / kSlabBytes) * slab_stride +
                              static_cast<int64_t>(at % kSlabBytes >> shift) * column_stride;
    int offset = panel.offset(first_row, byte);
    for (int row = first_row; row < window.rows; row += row_step) {
      copy(offset, source, valid);
      offset += row_step * panel.pitch();
      source += row_step * row_stride;
    }
  }

 private:
  // A side of 0 spans the axis, so every index falls in block 0.
  static int shift_of(int64_t side) { return side == 0 ? 63 : std::countr_zero(static_cast<uint64_t>(side)); }
};

}  // namespace lowmm::cuda::portable
