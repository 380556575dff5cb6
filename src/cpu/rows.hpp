// Runs of rows, to and from FP32. Strides, scales and element types end here, so the operations
// above serve every format and layout. On a CPU, packed operands are
// dense copies in the plain layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/problem.hpp"
#include "cpu/grid.hpp"
#include "cpu/simd/kernels.hpp"

namespace lowmm::cpu {

inline constexpr float kNoScale = 1;

template <class Void>
auto* address(const core::BasicArray<Void>& array, int64_t batch, int64_t row, int64_t column) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  return static_cast<Byte*>(array.data) + array.index(batch, row, column) * core::element_bytes(array.type);
}

// The scale that covers an element.
inline const float* scale_address(const core::Matrix& matrix, int64_t batch, int64_t row, int64_t column) {
  if (!matrix.format.scaled) return &kNoScale;
  return static_cast<const float*>(matrix.scales.data) + matrix.scale_index(batch, row, column);
}

// Copies elements, bit for bit, between arrays of one type.
void copy_run(const core::Array& from, const core::MutableArray& to, const Run& run);

// values = elements x factor.
void read_run(const simd::Kernels& simd, const core::Array& array, const Run& run, float factor,
              float* values);

// values = elements x their scales.
void read_run(const simd::Kernels& simd, const core::Matrix& matrix, const Run& run, float* values);

// Decodes the rows of a block, `pitch` floats apart.
void read_block(const simd::Kernels& simd, const core::Matrix& matrix, const Block& block, float* values,
                int64_t pitch);

// Asks for a block's elements ahead of read_block(), whose runs are too short for the hardware to do so.
void prefetch_block(const core::Array& array, const Block& block);

// The run is at most kRunFloats long.
void write_run(const simd::Kernels& simd, const float* values, const core::MutableArray& array,
               const Run& run);

// The epilogue: adds the bias and the old output to a block's sums, and narrows them into the output.
void write_sums(const simd::Kernels& simd, float* sums, int64_t pitch, const core::Output& out,
                const Block& block);

}  // namespace lowmm::cpu
