// FP32 to codes, and the quantizer's other loops: core/codec.hpp and core/scale_rule.hpp in vectors,
// with the same bits. Those scalar functions finish each run.
#if defined(LOWMM_CPU_SIMD_ENCODE_INL) == defined(HWY_TARGET_TOGGLE)  // once for each instruction set
#ifdef LOWMM_CPU_SIMD_ENCODE_INL
#undef LOWMM_CPU_SIMD_ENCODE_INL
#else
#define LOWMM_CPU_SIMD_ENCODE_INL
#endif

#include <algorithm>

#include "core/codec.hpp"
#include "core/fake_fp4.hpp"
#include "core/scale_rule.hpp"
#include "cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lowmm::cpu::simd::HWY_NAMESPACE {

inline constexpr int32_t kInfinityBits = 0x7F800000;

HWY_INLINE Ints magnitude_bits(Floats values) {
  return hn::And(hn::BitCast(kInts, values), hn::Set(kInts, 0x7FFFFFFF));
}

// Codes of kBits with kMantissa fraction bits and exponent bias kBias, whose magnitude stops at kLimit.
template <int kBits, int kMantissa, int kBias, int32_t kLimit>
HWY_INLINE Ints narrow(Floats values) {
  constexpr int kDropped = 23 - kMantissa;
  constexpr int32_t kSign = 1 << (kBits - 1);
  const Ints magnitude = magnitude_bits(values);
  const Ints finite = hn::Min(magnitude, hn::Set(kInts, kInfinityBits));  // no sum below overflows

  const Ints odd = hn::And(hn::ShiftRight<kDropped>(finite), hn::Set(kInts, 1));
  const Ints rebias_and_half = hn::Set(kInts, (1 << (kDropped - 1)) - 1 - ((127 - kBias) << 23));
  Ints code = hn::ShiftRight<kDropped>(hn::Add(hn::Add(finite, odd), rebias_and_half));
  if constexpr (kBias != 127) {
    const Ints magic = hn::Set(kInts, (128 - kBias + kDropped) << 23);
    const Floats sum = hn::Add(hn::BitCast(kFloats, finite), hn::BitCast(kFloats, magic));
    const auto subnormal = hn::Lt(finite, hn::Set(kInts, (128 - kBias) << 23));
    code = hn::IfThenElse(subnormal, hn::Sub(hn::BitCast(kInts, sum), magic), code);
    code = hn::Min(code, hn::Set(kInts, kLimit));
  }
  const Ints sign = hn::And(hn::ShiftRight<32 - kBits>(hn::BitCast(kInts, values)), hn::Set(kInts, kSign));
  return hn::IfThenElse(hn::Gt(magnitude, finite), hn::Set(kInts, kSign - 1), hn::Or(code, sign));
}

// For the types without a NaN code.
template <DType kType>
HWY_INLINE Ints saturate(Floats values) {
  values = hn::IfThenElseZero(hn::Eq(values, values), values);
  if constexpr (kType == DType::e2m1) {
    return narrow<4, 1, 1, 7>(values);
  } else {
    constexpr int32_t kLimit = 1 << (core::element_bits(kType) - 1);
    const Floats clamped = hn::Clamp(values, hn::Set(kFloats, -kLimit), hn::Set(kFloats, kLimit - 1));
    const Floats rounded = hn::Add(clamped, hn::Set(kFloats, 0x1.8p23F));
    return hn::And(hn::BitCast(kInts, rounded), hn::Set(kInts, 2 * kLimit - 1));
  }
}

template <class Code>
HWY_INLINE void store_codes(Ints codes, void* data, int64_t index) {
  const hn::Rebind<Code, hn::ScalableTag<int32_t>> tag;
  hn::StoreU(hn::DemoteTo(tag, codes), tag, static_cast<Code*>(data) + index);
}

template <DType kType>
HWY_INLINE void encode_vector(Floats values, void* data, int64_t index) {
  if constexpr (kType == DType::bf16) {
    store_codes<uint16_t>(narrow<16, 7, 127, 0x7F80>(values), data, index);
  } else if constexpr (kType == DType::f16) {
    store_codes<uint16_t>(narrow<16, 10, 15, 0x7C00>(values), data, index);
  } else if constexpr (kType == DType::e4m3) {
    store_codes<uint8_t>(narrow<8, 3, 7, 0x7E>(values), data, index);
  } else if constexpr (kType == DType::e5m2) {
    store_codes<uint8_t>(narrow<8, 2, 15, 0x7B>(values), data, index);
  } else if constexpr (kType == DType::i8) {
    store_codes<uint8_t>(saturate<kType>(values), data, index);
  } else {
    static_assert(kType == DType::f32);
    hn::StoreU(values, kFloats, static_cast<float*>(data) + index);
  }
}

template <DType kType>
void encode(const float* values, int64_t count, void* data, int64_t index) {
  int64_t i = 0;
  if constexpr (core::is_4bit(kType)) {
    for (; i + kStep <= count; i += kStep) {
      Floats even;
      Floats odd;
      hn::LoadInterleaved2(kFloats, values + i, even, odd);
      const Ints bytes = hn::Or(saturate<kType>(even), hn::ShiftLeft<4>(saturate<kType>(odd)));
      store_codes<uint8_t>(bytes, data, (index + i) >> 1);
    }
    for (; i < count; i += 2)
      core::store_pair(data, kType, index + i, values[i], i + 1 < count ? values[i + 1] : 0);
  } else {
    for (; i + kLanes <= count; i += kLanes) {
      encode_vector<kType>(hn::LoadU(kFloats, values + i), data, index + i);
    }
    for (; i < count; ++i) core::store(data, kType, index + i, values[i]);
  }
}

inline uint32_t amax_bits(const float* values, int64_t count) {
  Ints lanes = hn::Zero(kInts);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    lanes = hn::Max(lanes, magnitude_bits(hn::LoadU(kFloats, values + i)));
  auto largest = static_cast<uint32_t>(hn::GetLane(hn::MaxOfLanes(kInts, lanes)));
  for (; i < count; ++i) largest = std::max(largest, core::magnitude_bits(values[i]));
  return largest;
}

inline void extend_range(const float* values, int64_t count, core::BlockRange& range) {
  Floats min = hn::Set(kFloats, range.min);
  Floats max = hn::Set(kFloats, range.max);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    min = hn::Min(min, hn::LoadU(kFloats, values + i));
    max = hn::Max(max, hn::LoadU(kFloats, values + i));
  }
  for (; i < count; ++i) {
    min = hn::Min(min, hn::Set(kFloats, values[i]));
    max = hn::Max(max, hn::Set(kFloats, values[i]));
  }
  range.min = hn::GetLane(hn::MinOfLanes(kFloats, min));
  range.max = hn::GetLane(hn::MaxOfLanes(kFloats, max));
}

inline void to_elements(float* values, int64_t count, core::BlockScale block, DType element, bool given) {
  const bool integer = core::is_integer(element);
  const Floats infinity = hn::BitCast(kFloats, hn::Set(kInts, kInfinityBits));
  int64_t i = 0;
  for (; block.multiplier != 0 && i + kLanes <= count; i += kLanes) {
    Floats value = hn::LoadU(kFloats, values + i);
    if (integer) {
      if (given) value = hn::IfThenElse(hn::Eq(value, value), value, infinity);
      value = hn::Div(hn::Sub(value, hn::Set(kFloats, block.offset)), hn::Set(kFloats, block.scale));
    } else {
      if (given)
        value = hn::IfThenElse(hn::Lt(hn::Abs(value), infinity), value, hn::Set(kFloats, core::quiet_nan()));
      value = hn::Mul(value, hn::Set(kFloats, block.multiplier));
    }
    hn::StoreU(value, kFloats, values + i);
  }
  for (; i < count; ++i) {
    values[i] = given ? core::to_element_under_given(values[i], block, element)
                      : core::to_element(values[i], block, element);
  }
}

inline void round_to_bf16(float* values, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Ints codes = narrow<16, 7, 127, 0x7F80>(hn::LoadU(kFloats, values + i));
    hn::StoreU(hn::BitCast(kFloats, hn::ShiftLeft<16>(codes)), kFloats, values + i);
  }
  for (; i < count; ++i) values[i] = core::decode_bf16(core::encode_bf16(values[i]));
}

inline void fake_fp4(float* values, int64_t count, float scale) {
  const Floats scales = hn::Set(kFloats, scale);
  const Floats exponent = hn::BitCast(kFloats, hn::Set(kInts, kInfinityBits));
  int64_t i = 0;
  for (; scale > 0 && i + kLanes <= count; i += kLanes) {
    const Floats element =
        hn::Clamp(hn::Div(hn::LoadU(kFloats, values + i), scales), hn::Set(kFloats, -6), hn::Set(kFloats, 6));
    // The sum's last place is E2M1's step at this size.
    const Floats magic =
        hn::Mul(hn::Max(hn::And(element, exponent), hn::Set(kFloats, 1)), hn::Set(kFloats, 0x1.8p22F));
    hn::StoreU(hn::Mul(hn::Sub(hn::Add(element, magic), magic), scales), kFloats, values + i);
  }
  for (; i < count; ++i) values[i] = core::fake_fp4(values[i], scale);
  round_to_bf16(values, count);
}

}  // namespace lowmm::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
