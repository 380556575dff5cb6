// The codec of core/codec.hpp for two neighbouring elements at once, the first in the low bits.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <array>
#include <cstdint>

#include "core/codec.hpp"
#include "cuda/fp8_bits.hpp"

namespace lowmm::cuda {

// The raw types are the ones whose bytes may be copied.
__device__ __forceinline__ uint32_t bits_of(__half2_raw pair) { return core::bit_cast<uint32_t>(pair); }
__device__ __forceinline__ uint32_t bits_of(__nv_bfloat162_raw pair) {
  return core::bit_cast<uint32_t>(pair);
}

// `type` is BF16 or FP16.
__device__ __forceinline__ float2 widen_pair(uint32_t pair, DType type) {
  if (type == DType::f16) return __half22float2(core::bit_cast<__half2_raw>(pair));
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000U)};
}

// `type` is BF16 or FP16.
__device__ __forceinline__ uint32_t narrow_pair(float2 values, DType type) {
  if (type == DType::f16) return bits_of(__float22half2_rn(values));
  return bits_of(__float22bfloat162_rn(values));
}

template <DType kElement>
__device__ __forceinline__ uint32_t encode_fp8_pair(float2 values) {
#if __CUDA_ARCH__ >= 890
  return __nv_cvt_float2_to_fp8x2(values, __NV_SATFINITE, kElement == DType::e4m3 ? __NV_E4M3 : __NV_E5M2);
#else
  if (kElement == DType::e4m3) return core::encode_e4m3(values.x) | core::encode_e4m3(values.y) << 8U;
  return core::encode_e5m2(values.x) | core::encode_e5m2(values.y) << 8U;
#endif
}

// Pair `index`, 0 or 1, of four FP8 codes, as FP16, which holds each exactly.
template <DType kElement>
__device__ __forceinline__ uint32_t fp8_pair_to_f16(uint32_t codes, int index) {
  const uint32_t high_bytes = __byte_perm(codes, 0, index == 0 ? 0x1404 : 0x3424);
  if (kElement == DType::e5m2) return high_bytes;
#if __CUDA_ARCH__ >= 890
  const auto pair = static_cast<__nv_fp8x2_storage_t>(codes >> 16 * index);
  return bits_of(__nv_cvt_fp8x2_to_halfraw2(pair, __NV_E4M3));
#else
  const __half2 small = core::bit_cast<__half2_raw>(e4m3_pair_over_256(high_bytes));
  return bits_of(__hmul2(small, __float2half2_rn(256.0F)));
#endif
}

// Eight 16-bit elements.
using Pairs = std::array<uint32_t, 4>;

template <DType kElement>
__device__ __forceinline__ Pairs fp8_to_f16(uint2 codes) {
  return {fp8_pair_to_f16<kElement>(codes.x, 0), fp8_pair_to_f16<kElement>(codes.x, 1),
          fp8_pair_to_f16<kElement>(codes.y, 0), fp8_pair_to_f16<kElement>(codes.y, 1)};
}

}  // namespace lowmm::cuda
