// The special-function unit's own results. CUDA's intrinsics add three instructions to each, for subnormals.
#pragma once

namespace lowmm::cuda::ptx {

__device__ __forceinline__ float exp2_flushed(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float reciprocal_flushed(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace lowmm::cuda::ptx
