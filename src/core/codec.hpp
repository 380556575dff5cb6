// One codec for host and device. Narrowing rounds to nearest, ties to even. FP8 saturates and keeps
// NaN; E2M1 and the integers saturate and turn NaN into 0; the 16-bit types overflow to infinity.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/portability.hpp"
#include "lowmm/view.hpp"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#endif

namespace lowmm::core {

template <class To, class From>
LOWMM_HD To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

namespace detail {

// The magnitude bits of a finite or infinite `magnitude` in a type of kMantissa fraction bits and
// exponent bias kBias, rounded but not limited.
template <int kMantissa, int kBias>
LOWMM_HD uint32_t round_magnitude(uint32_t magnitude) {
  constexpr int kDropped = 23 - kMantissa;
  if (magnitude < (128U - kBias) << 23) {  // subnormal there: let an addition do the rounding
    constexpr uint32_t kMagic = (128U - kBias + kDropped) << 23;
    return bit_cast<uint32_t>(bit_cast<float>(magnitude) + bit_cast<float>(kMagic)) - kMagic;
  }
  const uint32_t half = (1U << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1U);
  return (magnitude - ((127U - kBias) << 23) + half) >> kDropped;
}

template <int kBits, int kMantissa, int kBias, uint32_t kLimit>
LOWMM_HD uint32_t narrow(float value) {
  const auto bits = bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFFU;
  if (magnitude > 0x7F800000U) return (1U << (kBits - 1)) - 1;
  const uint32_t rounded = round_magnitude<kMantissa, kBias>(magnitude);
  return bits >> 31 << (kBits - 1) | (rounded < kLimit ? rounded : kLimit);
}

}  // namespace detail

LOWMM_HD float decode_bf16(uint16_t code) { return bit_cast<float>(uint32_t{code} << 16); }

LOWMM_HD float decode_f16(uint16_t code) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(code));
#else
  const uint32_t sign = (code & 0x8000U) << 16;
  const uint32_t magnitude = code & 0x7FFFU;
  if (magnitude >= 0x7C00U) return bit_cast<float>(sign | 0x7F800000U | magnitude << 13);
  const float value = magnitude < 0x400U ? static_cast<float>(magnitude) * 0x1p-24F
                                         : bit_cast<float>((magnitude << 13) + (112U << 23));
  return bit_cast<float>(sign | bit_cast<uint32_t>(value));
#endif
}

LOWMM_HD float decode_e5m2(uint8_t code) { return decode_f16(static_cast<uint16_t>(code << 8)); }

LOWMM_HD float decode_e4m3(uint8_t code) {
  if ((code & 0x7FU) == 0x7FU) return bit_cast<float>(0x7FC00000U);
  return decode_f16(static_cast<uint16_t>((code & 0x80U) << 8 | (code & 0x7FU) << 7)) * 256.0F;
}

// Every NaN becomes the code with all bits but the sign set, as the GPU's conversions give it.
LOWMM_HD uint16_t encode_bf16(float value) {
#ifdef __CUDA_ARCH__
  return __bfloat16_as_ushort(__float2bfloat16_rn(value));
#else
  const auto bits = bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return 0x7FFF;
  return static_cast<uint16_t>((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
#endif
}

LOWMM_HD uint16_t encode_f16(float value) {
#ifdef __CUDA_ARCH__
  return __half_as_ushort(__float2half_rn(value));
#else
  return static_cast<uint16_t>(detail::narrow<16, 10, 15, 0x7C00>(value));
#endif
}

LOWMM_HD uint8_t encode_e4m3(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
#else
  return static_cast<uint8_t>(detail::narrow<8, 3, 7, 0x7E>(value));
#endif
}

LOWMM_HD uint8_t encode_e5m2(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E5M2);
#else
  return static_cast<uint8_t>(detail::narrow<8, 2, 15, 0x7B>(value));
#endif
}

// The 4-bit decoders read the low half of `code`, and the encoders leave the high half zero.
LOWMM_HD float decode_e2m1(uint8_t code) {
  return decode_f16(static_cast<uint16_t>((code & 8U) << 12 | (code & 7U) << 9)) * 0x1p14F;
}

LOWMM_HD uint8_t encode_e2m1(float value) {
  if ((bit_cast<uint32_t>(value) & 0x7FFFFFFFU) > 0x7F800000U) return 0;
  return static_cast<uint8_t>(detail::narrow<4, 1, 1, 7>(value));
}

LOWMM_HD float decode_i4(uint8_t code) { return static_cast<float>(static_cast<int>((code & 15U) ^ 8U) - 8); }
LOWMM_HD float decode_i8(uint8_t code) { return static_cast<float>(static_cast<int8_t>(code)); }

template <int kBits>
LOWMM_HD uint8_t encode_integer(float value) {
  if ((bit_cast<uint32_t>(value) & 0x7FFFFFFFU) > 0x7F800000U) return 0;
  constexpr auto kLimit = static_cast<float>(1U << (kBits - 1));
  const float clamped = fminf(fmaxf(value, -kLimit), kLimit - 1.0F);
  // The sum's last place is 1, so its low bits are the rounded value in two's complement.
  return static_cast<uint8_t>(bit_cast<uint32_t>(clamped + 0x1.8p23F) & ((1U << kBits) - 1));
}
LOWMM_HD uint8_t encode_i4(float value) { return encode_integer<4>(value); }
LOWMM_HD uint8_t encode_i8(float value) { return encode_integer<8>(value); }

// Code 0 is 2^-127, which is subnormal in FP32.
LOWMM_HD float decode_e8m0(uint8_t code) {
  return bit_cast<float>(uint32_t{code} << 23 | (code == 0 || code == 0xFF ? 0x400000U : 0U));
}

// For a value that decode_e8m0() can give. core::mx_scale() does the rounding.
LOWMM_HD uint8_t encode_e8m0(float value) { return static_cast<uint8_t>(bit_cast<uint32_t>(value) >> 23); }

LOWMM_HD uint8_t load_nibble(const void* data, int64_t index) {
  return static_cast<const uint8_t*>(data)[index >> 1] >> (index & 1) * 4 & 15;
}

// Writes the whole byte that holds the even element `index`. After the last of an odd row, `odd` is 0.
LOWMM_HD void store_pair(void* data, DType type, int64_t index, float even, float odd) {
  static_cast<uint8_t*>(data)[index >> 1] = static_cast<uint8_t>(
      type == DType::i4 ? encode_i4(even) | encode_i4(odd) << 4 : encode_e2m1(even) | encode_e2m1(odd) << 4);
}

// Element `index` of an array whose type is known only at run time.
LOWMM_HD float load(const void* data, DType type, int64_t index) {
  switch (type) {
    case DType::bf16: return decode_bf16(static_cast<const uint16_t*>(data)[index]);
    case DType::f16: return decode_f16(static_cast<const uint16_t*>(data)[index]);
    case DType::e4m3: return decode_e4m3(static_cast<const uint8_t*>(data)[index]);
    case DType::e5m2: return decode_e5m2(static_cast<const uint8_t*>(data)[index]);
    case DType::e8m0: return decode_e8m0(static_cast<const uint8_t*>(data)[index]);
    case DType::i8: return decode_i8(static_cast<const uint8_t*>(data)[index]);
    case DType::e2m1: return decode_e2m1(load_nibble(data, index));
    case DType::i4: return decode_i4(load_nibble(data, index));
    default: return static_cast<const float*>(data)[index];
  }
}

// Not for the 4-bit types, whose bytes store_pair() writes.
LOWMM_HD void store(void* data, DType type, int64_t index, float value) {
  switch (type) {
    case DType::bf16: static_cast<uint16_t*>(data)[index] = encode_bf16(value); break;
    case DType::f16: static_cast<uint16_t*>(data)[index] = encode_f16(value); break;
    case DType::e4m3: static_cast<uint8_t*>(data)[index] = encode_e4m3(value); break;
    case DType::e5m2: static_cast<uint8_t*>(data)[index] = encode_e5m2(value); break;
    case DType::e8m0: static_cast<uint8_t*>(data)[index] = encode_e8m0(value); break;
    case DType::i8: static_cast<uint8_t*>(data)[index] = encode_i8(value); break;
    default: static_cast<float*>(data)[index] = value;
  }
}

}  // namespace lowmm::core
