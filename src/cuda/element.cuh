// The elements of a matrix in any format and layout: general, and slow.
#pragma once

#include <cstdint>

#include "core/codec.hpp"
#include "core/problem.hpp"
#include "core/scale_rule.hpp"
#include "cuda/epilogue.cuh"
#include "cuda/extent.hpp"
#include "cuda/pair_codec.cuh"

namespace lowmm::cuda {

__device__ __forceinline__ float element_at(const core::Matrix& matrix, int64_t batch, int64_t row,
                                            int64_t column) {
  if (matrix.is_spread()) return core::decode_e2m1(matrix.nibble(batch, row, column));
  return core::load(matrix.elements.data, matrix.elements.type, matrix.element_index(batch, row, column));
}

// core::load() for the few types that scales and offsets have.
__device__ __forceinline__ float load_scale(const core::Array& array, int64_t index) {
  if (core::element_bytes(array.type) > 1) return load_float(array.data, array.type, index);
  const uint8_t code = static_cast<const uint8_t*>(array.data)[index];
  return array.type == DType::e8m0 ? core::decode_e8m0(code)
                                   : upcast_pair(fp8_pair_to_f16<DType::e4m3>(code, 0), DType::f16).x;
}

__device__ __forceinline__ float scale_at(const core::Matrix& matrix, int64_t batch, int64_t row,
                                          int64_t column) {
  return matrix.format.scaled ? load_scale(matrix.scales, matrix.scale_index(batch, row, column)) : 1.0F;
}

// An absent offset is -0, since adding that changes no value, not even a zero's sign.
__device__ __forceinline__ float offset_at(const core::Matrix& matrix, int64_t batch, int64_t row,
                                           int64_t column) {
  return matrix.format.offset ? load_scale(matrix.offsets, matrix.offset_index(batch, row, column)) : -0.0F;
}

// Eight 4-bit elements from a multiple of eight on. Those past K are arbitrary, and are not read.
__device__ __forceinline__ Values nibble_values(const core::Matrix& matrix, int64_t batch, int64_t row,
                                                int64_t column) {
  const int64_t index = matrix.element_index(batch, row, column);
  const uint8_t* first = static_cast<const uint8_t*>(matrix.elements.data) + (index >> 1);
  uint32_t word = 0;
  if (matrix.packing != Packing::plain) {
    // Each pair of neighbours belongs to another lane, and lies 16 bits apart.
    const uint32_t* words = static_cast<const uint32_t*>(matrix.elements.data) + (index >> 3);
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const uint32_t stored = words[core::AtomLayout::nibble(0, 2 * pair) / 8];
      const auto place = static_cast<int>(index & 3);
      const uint32_t both =
          matrix.is_spread() ? core::SpreadWord::nibbles(stored, place) : stored >> 4 * place & 0x000F000FU;
      word |= ((both | both >> 12) & 0xFFU) << 8 * pair;
    }
  } else if (reinterpret_cast<uintptr_t>(first) % 4 == 0 && column + kVectorElements <= matrix.k) {
    word = *reinterpret_cast<const uint32_t*>(first);
  } else {
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      if (column + 2 * pair < matrix.k) word |= uint32_t{first[pair]} << 8 * pair;
    }
  }
  Values values;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t pair = matrix.elements.type == DType::i4
                              ? dequant_nibble_pair<DType::i4, DType::f16>(word, i)
                              : dequant_nibble_pair<DType::e2m1, DType::f16>(word, i);
    const float2 wide = upcast_pair(pair, DType::f16);
    values[i] = wide.x;
    values[i + 4] = wide.y;
  }
  return values;
}

}  // namespace lowmm::cuda
