// An operand of the typed main loop: where its rows lie in global memory, and in a stage.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/packed_layout.hpp"
#include "core/portability.hpp"
#include "core/problem.hpp"

namespace lowmm::cuda::portable {

inline constexpr int kChunkBytes = 16;  // of one copy, and of one row of ldmatrix

// Where a chunk of a row lies among rows of 64 or 128 bytes. The XOR puts the same chunk of 8 neighbouring
// rows in different banks, and repeats after them.
template <int kRowBytes>
LOWMM_HD constexpr int swizzled(int row, int chunk) {
  constexpr int kChunks = kRowBytes / kChunkBytes;
  return row * kRowBytes + (chunk ^ (row * kChunks / 8 % kChunks)) * kChunkBytes;
}

// Plain and packed elements alike are [batch][block of 128 bytes of K][row], with strides in bytes.
struct TypedOperand {
  static constexpr int kBlockBytes = core::KBlockLayout::kKBlockBytes;

  const std::byte* data;
  int64_t batch_stride;
  int64_t block_stride;
  int64_t row_stride;
  core::Array scales;  // FP32, with a stride of 0 along what one block spans
  int row_shift;       // from a row to its block of scales

  static TypedOperand of(const core::Matrix& matrix) {
    const bool packed = matrix.packing != Packing::plain;
    const int64_t bytes = core::element_bytes(matrix.elements.type);
    core::Array scales = matrix.format.scaled ? matrix.scales : core::Array{};
    if (matrix.format.block_rows == 0) scales.row_stride = 0;
    if (matrix.format.block_k == 0) scales.column_stride = 0;
    return {.data = static_cast<const std::byte*>(matrix.elements.data),
            .batch_stride = matrix.elements.batch_stride * bytes,
            .block_stride = packed ? matrix.k_block_layout().padded_rows * kBlockBytes : kBlockBytes,
            .row_stride = packed ? kBlockBytes : matrix.elements.row_stride * bytes,
            .scales = scales,
            .row_shift = matrix.format.block_rows == 0 ? 0 : trailing_zeros(matrix.format.block_rows)};
  }

  // From a row's first byte to another.
  LOWMM_HD int64_t along_k(uint64_t byte) const {
    return static_cast<int64_t>(byte / kBlockBytes * block_stride + byte % kBlockBytes);
  }

  LOWMM_HD const float* scale(int64_t batch, int64_t row, int64_t block) const {
    return static_cast<const float*>(scales.data) + scales.index(batch, row >> row_shift, block);
  }
};

}  // namespace lowmm::cuda::portable
