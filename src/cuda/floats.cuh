// Loads and stores of Floats, with no branch on their type.
#pragma once

#include "core/codec.hpp"
#include "cuda/atom_mma.cuh"
#include "cuda/floats.hpp"

namespace lowmm::cuda {

// What stands for an absent array, whose type is FP32.
inline constexpr uint32_t kOneBits = 0x3F800000U;
inline constexpr uint32_t kMinusZeroBits = 0x80000000U;  // adding it changes no value

__device__ __forceinline__ const std::byte* address_of(const Floats& array, uint32_t row, uint32_t column) {
  return array.data + row * array.row_stride + column * array.column_stride;
}

// For to_float(). Leaves `bits` as they are if the array is absent.
__device__ __forceinline__ void load_bits(uint32_t& bits, const Floats& array, int row, int column,
                                          bool wanted = true) {
  if (!array.present() || !wanted) return;
  const std::byte* from = address_of(array, row, column);
  bits = array.type.bytes == 4 ? *reinterpret_cast<const uint32_t*>(from)
                               : *reinterpret_cast<const uint16_t*>(from);
}

__device__ __forceinline__ void store_at(const Floats& array, int row, int column, float value) {
  auto* to = const_cast<std::byte*>(address_of(array, row, column));
  if (array.type.bytes == 4) {
    *reinterpret_cast<float*>(to) = value;
  } else {
    *reinterpret_cast<uint16_t*>(to) = array.type.is_f16 ? core::encode_f16(value) : core::encode_bf16(value);
  }
}

}  // namespace lowmm::cuda
