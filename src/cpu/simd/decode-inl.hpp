// Codes to FP32. A new element type takes a Decoder here and a row in the table of kernels.cpp.
//
// FP8 goes through the FP16 conversion, which takes subnormals at full speed. Shifting the bits into
// an FP32 and multiplying is shorter, but makes FP32 subnormals, which cost many CPUs a microcode assist.
#if defined(LOWMM_CPU_SIMD_DECODE_INL) == defined(HWY_TARGET_TOGGLE)  // once for each instruction set
#ifdef LOWMM_CPU_SIMD_DECODE_INL
#undef LOWMM_CPU_SIMD_DECODE_INL
#else
#define LOWMM_CPU_SIMD_DECODE_INL
#endif

#include "core/codec.hpp"
#include "cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lowmm::cpu::simd::HWY_NAMESPACE {

// load() gives kStep elements divided by kUnit, a power of two. This general one goes lane by lane.
template <DType kType>
struct Decoder {
  static constexpr float kUnit = 1;

  static HWY_INLINE Pair load(const void* data, int64_t index) {
    std::array<float, kStep> values;
    for (int i = 0; i < kStep; ++i) values[i] = core::load(data, kType, index + i);
    return load_pair(values.data());
  }
};

#if LOWMM_REAL_VECTORS

inline constexpr hn::ScalableTag<int16_t> kShorts;
inline constexpr hn::Half<hn::ScalableTag<int16_t>> kHalfShorts;
using Shorts = hn::Vec<hn::ScalableTag<int16_t>>;
using HalfShorts = hn::Vec<hn::Half<hn::ScalableTag<int16_t>>>;

HWY_INLINE HalfShorts load_shorts(const void* data, int64_t index) {
  return hn::LoadU(kHalfShorts, static_cast<const int16_t*>(data) + index);
}

HWY_INLINE Shorts load_signed_bytes(const void* data, int64_t index) {
  const hn::Rebind<int8_t, hn::ScalableTag<int16_t>> bytes;
  return hn::PromoteTo(kShorts, hn::LoadU(bytes, static_cast<const int8_t*>(data) + index));
}

HWY_INLINE Floats from_bf16(HalfShorts codes) {
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kInts, codes)));
}

HWY_INLINE Floats from_f16(HalfShorts codes) {
  const hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> halves;
  return hn::PromoteTo(kFloats, hn::BitCast(halves, codes));
}

HWY_INLINE Pair pair_from_f16(Shorts codes) {
#if HWY_ARCH_X86
  // Converting from memory spares the shuffle units, which bound the FP8 dot. The empty statement
  // keeps the compiler from turning the store and loads back into a shuffle.
  HWY_ALIGN std::array<int16_t, kStep> stored;
  hn::Store(codes, kShorts, stored.data());
  asm("" : "+m"(stored));
  return {from_f16(load_shorts(stored.data(), 0)), from_f16(load_shorts(stored.data(), kLanes))};
#else
  return {from_f16(hn::LowerHalf(kHalfShorts, codes)), from_f16(hn::UpperHalf(kHalfShorts, codes))};
#endif
}

template <>
struct Decoder<DType::f32> {
  static constexpr float kUnit = 1;

  static HWY_INLINE Pair load(const void* data, int64_t index) {
    return load_pair(static_cast<const float*>(data) + index);
  }
};

template <>
struct Decoder<DType::bf16> {
  static constexpr float kUnit = 1;

  static HWY_INLINE Pair load(const void* data, int64_t index) {
    return {from_bf16(load_shorts(data, index)), from_bf16(load_shorts(data, index + kLanes))};
  }
};

template <>
struct Decoder<DType::f16> {
  static constexpr float kUnit = 1;

  static HWY_INLINE Pair load(const void* data, int64_t index) {
    return {from_f16(load_shorts(data, index)), from_f16(load_shorts(data, index + kLanes))};
  }
};

template <>
struct Decoder<DType::e5m2> {
  static constexpr float kUnit = 1;

  static HWY_INLINE Pair load(const void* data, int64_t index) {
    return pair_from_f16(hn::ShiftLeft<8>(load_signed_bytes(data, index)));
  }
};

template <>
struct Decoder<DType::e4m3> {
  static constexpr float kUnit = 256;  // the exponent biases are 7 and 15

  // The shift leaves a copy of the sign in bit 14, the top of FP16's exponent, which must be set for
  // NaN alone. Adding one to the code carries into that bit only from NaN, so the XOR does both jobs.
  static HWY_INLINE Pair load(const void* data, int64_t index) {
    const Shorts shifted = hn::ShiftLeft<7>(load_signed_bytes(data, index));
    const Shorts next = hn::Add(shifted, hn::Set(kShorts, 1 << 7));
    return pair_from_f16(hn::Xor(shifted, hn::And(next, hn::Set(kShorts, 1 << 14))));
  }
};

#endif  // LOWMM_REAL_VECTORS

template <DType kType>
void decode(const void* data, int64_t index, int64_t count, float scale, float* values) {
  const Floats unit = hn::Set(kFloats, Decoder<kType>::kUnit);
  const Floats scales = hn::Set(kFloats, scale);
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    Pair pair = Decoder<kType>::load(data, index + i);
    if constexpr (Decoder<kType>::kUnit != 1) pair = times(pair, unit);  // unit x scale could overflow
    store_pair(times(pair, scales), values + i);
  }
  for (; i < count; ++i) values[i] = core::load(data, kType, index + i) * scale;
}

}  // namespace lowmm::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
