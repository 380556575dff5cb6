// Runs of rows, to and from FP32. Strides, scales and element types end here, so the operations
// above serve every format and layout. On a CPU, packed operands are dense copies in the plain layout.
// A run of 4-bit elements starts at an even column, and has an odd length only at the end of its row.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/problem.hpp"
#include "cpu/grid.hpp"
#include "cpu/simd/kernels.hpp"

namespace lowmm::cpu {

using simd::kNoScale;

template <class Void>
auto* address(const core::BasicArray<Void>& array, int64_t batch, int64_t row, int64_t column) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  return static_cast<Byte*>(array.data) + core::bytes_of(array.type, array.index(batch, row, column));
}

// Finds the scales of a block's rows in FP32: where they lie if that is their type, or else in buffers of
// its own. What the rows share is worked out once. The block has at most simd::kDotStretch columns.
class ScaleReader {
 public:
  ScaleReader(const simd::Kernels& simd, const core::Matrix& matrix, const Block& block);

  const simd::ScaleLayout& layout() const { return layout_; }

  // The result is valid until the next call with that slot.
  simd::RowScales read(int64_t row, int slot = 0) {
    if (!matrix_.format.scaled) return {};
    blocks_.row = matrix_.format.block_rows == 1 ? row : matrix_.row_block(row);
    const core::Array& scales = matrix_.scales;
    return {scales.type == DType::f32 ? static_cast<const float*>(scales.data) +
                                            scales.index(blocks_.batch, blocks_.row, blocks_.column)
                                      : decoded(scales, scales_[slot]),
            matrix_.format.offset ? decoded(matrix_.offsets, offsets_[slot]) : nullptr};
  }

 private:
  using Buffer = std::array<float, simd::kDotStretch / simd::kMinBlock + 1>;

  const float* decoded(const core::Array& array, Buffer& buffer) const;

  const simd::Kernels& simd_;
  const core::Matrix& matrix_;
  simd::ScaleLayout layout_;
  Run blocks_;
  std::array<Buffer, simd::kDotColumns> scales_;
  std::array<Buffer, simd::kDotColumns> offsets_;
};

// Copies elements, bit for bit, between arrays of one type.
void copy_run(const core::Array& from, const core::MutableArray& to, const Run& run);

// values = elements x `factor`.
void read_run(const simd::Kernels& simd, const core::Array& array, const Run& run, float factor,
              float* values);

// sums += elements, for a run of at most kRunFloats.
inline void add_run(const simd::Kernels& simd, const core::Array& array, const Run& run, float* sums) {
  std::array<float, kRunFloats> values;
  read_run(simd, array, run, kNoScale, values.data());
  for (int64_t i = 0; i < run.count; ++i) sums[i] += values[i];
}

// core::dequantized() of a block of at most simd::kDotStretch columns, in rows `pitch` floats apart.
void read_block(const simd::Kernels& simd, const core::Matrix& matrix, const Block& block, float* values,
                int64_t pitch);

// Asks for a block's elements ahead of read_block(), whose runs are too short for the hardware to do so.
void prefetch_block(const core::Array& array, const Block& block);

// The run is at most kRunFloats long.
void write_run(const simd::Kernels& simd, const float* values, const core::MutableArray& array,
               const Run& run);

}  // namespace lowmm::cpu
