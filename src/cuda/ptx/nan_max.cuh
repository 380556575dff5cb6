#pragma once

namespace lowmm::cuda::ptx {

// Unlike fmaxf(), it gives NaN if either value is NaN.
__device__ __forceinline__ float max_or_nan(float x, float y) {
  float result = 0;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(x), "f"(y));
  return result;
}

}  // namespace lowmm::cuda::ptx
