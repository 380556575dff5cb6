// The sizes and kinds of element types.
#pragma once

#include <cstdint>

#include "core/portability.hpp"
#include "lowmm/format.hpp"

namespace lowmm::core {

LOWMM_HD constexpr bool is_4bit(DType type) { return type == DType::e2m1 || type == DType::i4; }
LOWMM_HD constexpr bool is_integer(DType type) { return type == DType::i4 || type == DType::i8; }
LOWMM_HD constexpr bool is_fp8(DType type) { return type == DType::e4m3 || type == DType::e5m2; }

// BF16, FP16, or FP8 with FP32 scales.
LOWMM_HD constexpr bool is_16bit_or_fp8(const Format& format) {
  const DType type = format.element;
  return type == DType::bf16 || type == DType::f16 || (is_fp8(type) && format.narrow_scale == DType::none);
}

// The unit in which a type is loaded and aligned: a whole byte for the 4-bit types.
LOWMM_HD constexpr int element_bytes(DType type) {
#ifndef __CUDA_ARCH__  // no kernel asks about indices, and some ask in their inner loops
  if (type == DType::i32 || type == DType::i64) return bit_width(type) / 8;
#endif
  if (type == DType::f32) return 4;
  return type == DType::f16 || type == DType::bf16 ? 2 : 1;
}

LOWMM_HD constexpr int element_bits(DType type) { return is_4bit(type) ? 4 : 8 * element_bytes(type); }

// The bytes that `count` consecutive elements take. For an even index or stride, its offset in bytes.
LOWMM_HD constexpr int64_t bytes_of(DType type, int64_t count) {
  return is_4bit(type) ? (count + 1) >> 1 : count * element_bytes(type);
}

}  // namespace lowmm::core
