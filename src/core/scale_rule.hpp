// How a block's scale follows from its largest magnitude. Every quantizer calls these, so all give
// the same bits: code = encode(x * multiplier), or encode(under_given_scale(x, multiplier)).
#pragma once

#include <cstdint>

#include "core/codec.hpp"

namespace lowmm::core {

struct BlockScale {
  float scale;       // what is stored
  float multiplier;  // what the values are multiplied by before the cast
};

LOWMM_HD constexpr float element_max(DType element) { return element == DType::e5m2 ? 57344.0F : 448.0F; }

// Magnitudes compare as integers, under which infinity and NaN are the largest.
LOWMM_HD uint32_t magnitude_bits(float value) { return bit_cast<uint32_t>(value) & 0x7FFFFFFFU; }
LOWMM_HD bool is_finite(float value) { return magnitude_bits(value) < 0x7F800000U; }
LOWMM_HD float quiet_nan() { return bit_cast<float>(0x7FC00000U); }

// `amax_bits` is the block's largest magnitude_bits(); `amax_cap` may be null.
// A block with NaN or infinity gets a NaN scale and NaN codes.
LOWMM_HD BlockScale searched_scale(uint32_t amax_bits, const float* amax_cap, DType element) {
  auto amax = bit_cast<float>(amax_bits);
  if (!is_finite(amax)) return {quiet_nan(), quiet_nan()};
  if (amax_cap != nullptr && *amax_cap < amax) amax = *amax_cap;
  const float multiplier = element_max(element) / (amax > 1e-12F ? amax : 1e-12F);
  return {1.0F / multiplier, multiplier};
}

// A scale that is zero or too small to invert gives zero codes.
LOWMM_HD BlockScale given_scale(float scale) {
  const float multiplier = 1.0F / scale;
  return {scale, magnitude_bits(multiplier) == 0x7F800000U ? 0.0F : multiplier};
}

// The value to cast under a given scale. Infinity would saturate to a plausible number, so it becomes NaN.
LOWMM_HD float under_given_scale(float value, float multiplier) {
  if (!is_finite(value)) return quiet_nan();
  return multiplier == 0.0F ? 0.0F : value * multiplier;
}

}  // namespace lowmm::core
