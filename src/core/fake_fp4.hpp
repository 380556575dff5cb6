// FP4 fake quantization of a block of a window. Each step is rounded to FP32, so all back ends agree.
#pragma once

#include <cstdint>

#include "core/scale_rule.hpp"

namespace lowmm::core {

LOWMM_HD float fp4_global_scale(float act_amax) { return act_amax / (6.0F * 448.0F); }

// NaN for a block or a global scale that is not finite. 0 where it has no inverse, which gives zeros.
LOWMM_HD float fp4_block_scale(float amax, float global) {
  if (!is_finite(amax) || !is_finite(global)) return quiet_nan();
  if (global == 0.0F) return 0.0F;
  const float scale = decode_e4m3(encode_e4m3(amax / (6.0F * global))) * global;
  return scale < 0x1p-126F ? 0.0F : scale;
}

// The fake-quantized value, before it is rounded to BF16.
LOWMM_HD float fake_fp4(float value, float scale) {
  return scale == 0.0F ? 0.0F : decode_e2m1(encode_e2m1(value / scale)) * scale;
}

}  // namespace lowmm::core
