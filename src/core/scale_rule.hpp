// How a block's scale follows from its values. Every quantizer calls these, so all give the same bits:
//   block = searched_block(...) or given_block(...)
//   store block.scale and block.offset, which their types hold exactly
//   code = encode(to_element(x, block, element)), or encode(to_element_under_given(x, block, element))
// No product here feeds a sum, but for fmaf(), so a compiler's contraction cannot change a result.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/codec.hpp"
#include "core/element.hpp"
#include "lowmm/quantize.hpp"

namespace lowmm::core {

struct BlockScale {
  float scale;       // what is stored
  float multiplier;  // the inverse of the whole scale: 0 if it has none, and NaN for a non-finite block
  float offset = 0.0F;
};

// The quantizer settings that all blocks of a call share.
struct ScaleRule {
  DType element = DType::none;
  DType scale_type = DType::none;
  DType offset_type = DType::none;  // `none` without offsets
  ScaleRounding rounding = ScaleRounding::rceil;
  Int4Rule int4_rule = Int4Rule::amax_over_7;
};

// A block's amax and range. The sign of a zero does not matter.
struct BlockRange {
  uint32_t amax_bits = 0;  // the largest magnitude_bits()
  float min = 0.0F;        // these two count only with offsets, and only in a finite block
  float max = 0.0F;
};

LOWMM_HD constexpr float element_max(DType element) {
  switch (element) {
    case DType::e5m2: return 57344.0F;
    case DType::e2m1: return 6.0F;
    case DType::i8: return 127.0F;
    case DType::i4: return 7.0F;
    default: return 448.0F;
  }
}

// Magnitudes compare as integers, under which infinity and NaN are the largest.
LOWMM_HD uint32_t magnitude_bits(float value) { return bit_cast<uint32_t>(value) & 0x7FFFFFFFU; }
LOWMM_HD bool is_finite(float value) { return magnitude_bits(value) < 0x7F800000U; }
LOWMM_HD float quiet_nan() { return bit_cast<float>(0x7FC00000U); }

namespace detail {

LOWMM_HD float capped(float amax, const float* amax_cap) {
  return amax_cap != nullptr && *amax_cap < amax ? fmaxf(*amax_cap, 0.0F) : amax;
}

LOWMM_HD float inverse_or_zero(float scale) {
  const float inverse = 1.0F / scale;
  return magnitude_bits(inverse) == 0x7F800000U ? 0.0F : inverse;
}

// The nearest value of a float type. A finite value stays finite.
LOWMM_HD float as_stored(float value, DType type) {
  if (type == DType::f32) return value;
  const float limit = type == DType::f16 ? 65504.0F : 0x1.FEp127F;
  if (is_finite(value)) value = fminf(fmaxf(value, -limit), limit);
  return type == DType::f16 ? decode_f16(encode_f16(value)) : decode_bf16(encode_bf16(value));
}

}  // namespace detail

// The FP8 formats with FP32 scales. `amax_bits` is the block's largest magnitude_bits(); `amax_cap` may be
// null. A block with NaN or infinity gets a NaN scale and NaN codes.
LOWMM_HD BlockScale searched_scale(uint32_t amax_bits, const float* amax_cap, DType element) {
  const auto amax = bit_cast<float>(amax_bits);
  if (!is_finite(amax)) return {quiet_nan(), quiet_nan()};
  const float multiplier = element_max(element) / fmaxf(detail::capped(amax, amax_cap), 1e-12F);
  return {1.0F / multiplier, multiplier};
}

// A scale that is zero or too small to invert gives zero codes.
LOWMM_HD BlockScale given_scale(float scale) { return {scale, detail::inverse_or_zero(scale)}; }

// The rules for finite blocks, which searched_block() chooses among.

LOWMM_HD BlockScale integer_scale(float amax, const ScaleRule& rule) {
  const bool over_8 = rule.element == DType::i4 && rule.int4_rule == Int4Rule::amax_over_8;
  return given_scale(detail::as_stored(amax / (over_8 ? 8.0F : element_max(rule.element)), rule.scale_type));
}

LOWMM_HD BlockScale scale_with_offset(float min, float max, const ScaleRule& rule) {
  const float range = fabsf(max - min);
  const float step = is_finite(range) ? range / 15.0F : max / 15.0F - min / 15.0F;
  BlockScale block = given_scale(detail::as_stored(step, rule.scale_type));
  block.offset = detail::as_stored(fmaf(8.0F, block.scale, min), rule.offset_type);
  return block;
}

// Each rounding is a carry from amax's fraction into its exponent, past some threshold.
LOWMM_HD BlockScale mx_scale(float amax, DType element, ScaleRounding rounding) {
  const bool fp4 = element == DType::e2m1;
  uint32_t carry = 0;
  if (rounding == ScaleRounding::ceil) carry = 0x7FFFFFU;
  if (rounding == ScaleRounding::even) carry = fp4 ? 0x200000U : 0x80000U;    // half the element's last place
  if (rounding == ScaleRounding::rceil) carry = fp4 ? 0x3FFFFFU : 0x1FFFFFU;  // past 1.5, or 1.75
  const int exponent = static_cast<int>((magnitude_bits(amax) + carry) >> 23) - (fp4 ? 2 : 8);
  const int code = exponent > 0 ? exponent : 0;  // at most 253
  return {decode_e8m0(static_cast<uint8_t>(code)), decode_e8m0(static_cast<uint8_t>(254 - code))};
}

// NVFP4's global scale, from the largest finite_magnitude_bits() of a matrix.
LOWMM_HD uint32_t finite_magnitude_bits(float value) { return is_finite(value) ? magnitude_bits(value) : 0; }
LOWMM_HD float searched_global_scale(uint32_t amax_bits, const float* amax_cap) {
  return detail::capped(bit_cast<float>(amax_bits), amax_cap) / (6.0F * 448.0F);
}

LOWMM_HD BlockScale nvfp4_scale(float amax, float global) {
  if (detail::inverse_or_zero(global) == 0.0F) return {0.0F, 0.0F};
  const float scale = decode_e4m3(encode_e4m3(amax / 6.0F / global));
  return {scale, detail::inverse_or_zero(scale * global)};
}

// Any format. `amax_cap` may be null, and only NVFP4 reads `global`. A block with NaN or infinity gets a NaN
// scale, a zero offset, and NaN codes where the type has them, or else zero codes.
LOWMM_HD BlockScale searched_block(const BlockRange& range, const ScaleRule& rule, const float* amax_cap,
                                   float global) {
  if (range.amax_bits >= 0x7F800000U) return {quiet_nan(), quiet_nan()};
  if (rule.offset_type != DType::none) return scale_with_offset(range.min, range.max, rule);
  const float amax = detail::capped(bit_cast<float>(range.amax_bits), amax_cap);
  if (rule.scale_type == DType::e8m0) return mx_scale(amax, rule.element, rule.rounding);
  if (rule.scale_type == DType::e4m3) return nvfp4_scale(amax, global);
  if (is_integer(rule.element)) return integer_scale(amax, rule);
  return searched_scale(range.amax_bits, amax_cap, rule.element);
}

// A caller's scale. Only formats with float scales and no offsets take one.
LOWMM_HD BlockScale given_block(float scale, const ScaleRule& rule) {
  return given_scale(detail::as_stored(scale, rule.scale_type));
}

// The value to cast. Integers divide: 16-bit data meets exact ties, which a rounded inverse would move.
LOWMM_HD float to_element(float value, const BlockScale& block, DType element) {
  if (block.multiplier == 0.0F) return 0.0F;
  return is_integer(element) ? (value - block.offset) / block.scale : value * block.multiplier;
}

// FP8 under a given scale. Infinity would saturate to a plausible number, so it becomes NaN.
LOWMM_HD float under_given_scale(float value, float multiplier) {
  if (!is_finite(value)) return quiet_nan();
  return multiplier == 0.0F ? 0.0F : value * multiplier;
}

// Any format under a given scale. Integers have no NaN, so it saturates as +infinity does.
LOWMM_HD float to_element_under_given(float value, const BlockScale& block, DType element) {
  if (!is_integer(element)) return under_given_scale(value, block.multiplier);
  const bool nan = magnitude_bits(value) > 0x7F800000U;
  return to_element(nan ? bit_cast<float>(0x7F800000U) : value, block, element);
}

// What dequantize() gives, rounded once: with a global scale, element x scale is exact.
// The defaults change no value, not even a zero's sign.
LOWMM_HD float dequantized(float element, float scale, float offset = -0.0F, float global = 1.0F) {
  return fmaf(element, scale, offset) * global;
}

}  // namespace lowmm::core
