#pragma once

#include <cmath>

#include "core/portability.hpp"

namespace lowmm::cuda::ptx {

// `value`, raised in magnitude to the positive `floor`.
LOWMM_HD float max_magnitude(float value, float floor) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 860
  asm("max.xorsign.abs.f32 %0, %0, %1;" : "+f"(value) : "f"(floor));
  return value;
#else
  return copysignf(fmaxf(fabsf(value), floor), value);
#endif
}

}  // namespace lowmm::cuda::ptx
