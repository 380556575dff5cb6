// The codec of core/codec.hpp for two neighbouring elements at once, the first in the low bits.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <array>
#include <cstdint>
#include <type_traits>

#include "core/codec.hpp"
#include "cuda/extent.hpp"
#include "cuda/fp8_bits.hpp"
#include "cuda/nibble_bits.hpp"

namespace lowmm::cuda {

// The raw types are the ones whose bytes may be copied.
__device__ __forceinline__ uint32_t bits_of(__half2_raw pair) { return core::bit_cast<uint32_t>(pair); }
__device__ __forceinline__ uint32_t bits_of(__nv_bfloat162_raw pair) {
  return core::bit_cast<uint32_t>(pair);
}

// Converts a pair of `type`, BF16 or FP16, to FP32.
__device__ __forceinline__ float2 upcast_pair(uint32_t pair, DType type) {
  if (type == DType::f16) return __half22float2(core::bit_cast<__half2_raw>(pair));
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000U)};
}

// Rounds two FP32 values to a pair of `type`, BF16 or FP16.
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

// Pair `index`, 0 or 1, of four 8-bit codes, as FP16.
template <DType kElement>
__device__ __forceinline__ uint32_t byte_pair_to_f16(uint32_t codes, int index) {
  if constexpr (kElement == DType::i8) {
    // Under the exponent of 1024, a byte of the fraction counts ones.
    const uint32_t biased = __byte_perm(codes ^ 0x80808080U, 0x64646464U, index == 0 ? 0x4140 : 0x4342);
    return bits_of(__hsub2(core::bit_cast<__half2_raw>(biased), __float2half2_rn(1024.0F + 128.0F)));
  } else {
    return fp8_pair_to_f16<kElement>(codes, index);
  }
}

// Eight 16-bit elements.
using Pairs = std::array<uint32_t, 4>;

template <DType kElement>
__device__ __forceinline__ Pairs bytes_to_f16(uint2 codes) {
  return {byte_pair_to_f16<kElement>(codes.x, 0), byte_pair_to_f16<kElement>(codes.x, 1),
          byte_pair_to_f16<kElement>(codes.y, 0), byte_pair_to_f16<kElement>(codes.y, 1)};
}

// Nibbles `index` and `index` + 4 of a word, exactly, as a pair of kType: BF16 or FP16.
template <DType kElement, DType kType, bool kInAtom = false>
__device__ __forceinline__ uint32_t dequant_nibble_pair(uint32_t word, int index) {
  using Raw = std::conditional_t<kType == DType::f16, __half2_raw, __nv_bfloat162_raw>;
  using Pair = std::conditional_t<kType == DType::f16, __half2, __nv_bfloat162>;
  const auto pair = [](uint32_t bits) { return Pair(core::bit_cast<Raw>(bits)); };
  using Bits = NibbleBits<kType>;
  if constexpr (kElement == DType::i4) {
    return bits_of(__hsub2(pair(Bits::biased_int4(word >> 4 * index)), pair(Bits::kInt4Bias)));
  } else {
    const uint32_t small = kInAtom ? Bits::small_spread_e2m1(word, index) : Bits::small_e2m1(word, index);
    return bits_of(__hmul2(pair(small), pair(Bits::kE2m1Factor)));
  }
}

using Values = std::array<float, kVectorElements>;

// Stores a vector as FP32, BF16 or FP16, at an address that is aligned to 16 bytes.
__device__ __forceinline__ void store_values(void* target, DType type, const Values& values) {
  if (type == DType::f32) {
    static_cast<float4*>(target)[0] = {values[0], values[1], values[2], values[3]};
    static_cast<float4*>(target)[1] = {values[4], values[5], values[6], values[7]};
    return;
  }
  const auto pair = [&](int first) { return narrow_pair({values[first], values[first + 1]}, type); };
  *static_cast<uint4*>(target) = {pair(0), pair(2), pair(4), pair(6)};
}

}  // namespace lowmm::cuda
