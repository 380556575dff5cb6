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

#include <cstring>

#include "core/codec.hpp"
#include "core/scale_rule.hpp"
#include "cpu/simd/kernels.hpp"
#include "cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lowmm::cpu::simd::HWY_NAMESPACE {

// load() gives kStep elements divided by kUnit, a power of two. The generic version goes lane by lane.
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

// kLanes bytes, each in a lane of its own.
template <class Byte>
HWY_INLINE Ints load_bytes(const void* data, int64_t index) {
  const hn::Rebind<Byte, hn::ScalableTag<int32_t>> bytes;
  return hn::PromoteTo(kInts, hn::LoadU(bytes, static_cast<const Byte*>(data) + index));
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

template <>
struct Decoder<DType::e2m1> {
  static constexpr float kUnit = 1;

  // Each code goes to the high byte of a short, and there picks the high byte of its value in FP16.
  static HWY_INLINE Pair load(const void* data, int64_t index) {
    alignas(16) static constexpr uint8_t kValues[16] = {0x00, 0x38, 0x3C, 0x3E, 0x40, 0x42, 0x44, 0x46,
                                                        0x80, 0xB8, 0xBC, 0xBE, 0xC0, 0xC2, 0xC4, 0xC6};
    const hn::ScalableTag<uint8_t> tag;
    const Ints bytes = load_bytes<uint8_t>(data, index >> 1);
    const Ints spread = hn::Or(hn::ShiftLeft<8>(bytes), hn::ShiftLeft<20>(bytes));
    const auto codes = hn::BitCast(tag, hn::And(spread, hn::Set(kInts, 0x0F000F00)));
    return pair_from_f16(hn::BitCast(kShorts, hn::TableLookupBytes(hn::LoadDup128(tag, kValues), codes)));
  }
};

template <>
struct Decoder<DType::i4> {
  static constexpr float kUnit = 1;

  static HWY_INLINE Ints word(const std::byte* start, int index) {
    int32_t bits = 0;
    std::memcpy(&bits, start + sizeof(bits) * index, sizeof(bits));
    return hn::Set(kInts, bits);
  }

  // Eight lanes share a word, which the load itself copies, and each shifts its own code to the top.
  template <int kFirst>
  static HWY_INLINE Floats load_vector(const std::byte* start) {
    static constexpr int32_t kShifts[16] = {28, 24, 20, 16, 12, 8, 4, 0, 28, 24, 20, 16, 12, 8, 4, 0};
    Ints words = word(start, kFirst / 8);
    if constexpr (kLanes > 8)
      words = hn::IfThenElse(hn::FirstN(kInts, 8), words, word(start, kFirst / 8 + 1));
    return hn::ConvertTo(kFloats, hn::ShiftRight<28>(hn::Shl(words, hn::LoadU(kInts, kShifts + kFirst % 8))));
  }

  static HWY_INLINE Pair load(const void* data, int64_t index) {
    const std::byte* start = static_cast<const std::byte*>(data) + (index >> 1);
    return {load_vector<0>(start), load_vector<kLanes>(start)};
  }
};

template <>
struct Decoder<DType::i8> {
  static constexpr float kUnit = 1;

  static HWY_INLINE Pair load(const void* data, int64_t index) {
    return {hn::ConvertTo(kFloats, load_bytes<int8_t>(data, index)),
            hn::ConvertTo(kFloats, load_bytes<int8_t>(data, index + kLanes))};
  }
};

template <>
struct Decoder<DType::e8m0> {
  static constexpr float kUnit = 1;

  // The first fraction bit turns zero into 2^-127, and infinity into NaN.
  static HWY_INLINE Floats load_vector(const void* data, int64_t index) {
    const Ints codes = load_bytes<uint8_t>(data, index);
    const auto at_an_end = hn::Or(hn::Eq(codes, hn::Zero(kInts)), hn::Eq(codes, hn::Set(kInts, 0xFF)));
    const Ints fraction = hn::IfThenElseZero(at_an_end, hn::Set(kInts, 1 << 22));
    return hn::BitCast(kFloats, hn::Or(hn::ShiftLeft<23>(codes), fraction));
  }

  static HWY_INLINE Pair load(const void* data, int64_t index) {
    return {load_vector(data, index), load_vector(data, index + kLanes)};
  }
};

#endif  // LOWMM_REAL_VECTORS

// core::dequantized() of a vector that lies in one block.
template <DType kType>
HWY_INLINE Floats dequantized(Floats elements, RowScales row, const ScaleLayout& layout, int64_t block) {
  const Floats scale = hn::Set(kFloats, row.scales[block * layout.stride]);
  if (kType == DType::i4 && row.offsets != nullptr) {
    return hn::MulAdd(elements, scale, hn::Set(kFloats, row.offsets[block]));
  }
  const Floats values = hn::Mul(elements, scale);
  return kType == DType::e2m1 ? hn::Mul(values, hn::Set(kFloats, layout.global)) : values;
}

template <DType kType>
void decode(const void* data, int64_t index, int64_t count, RowScales row, const ScaleLayout& shared,
            float* values) {
  static_assert(kLanes <= kMinBlock);
  const ScaleLayout layout = shared;  // a copy, which no store can change
  const Floats unit = hn::Set(kFloats, Decoder<kType>::kUnit);
  const bool same_bits = HWY_NATIVE_FMA || row.offsets == nullptr;  // MulAdd() must round once
  int64_t i = 0;
  for (; same_bits && i + kStep <= count; i += kStep) {
    Pair pair = Decoder<kType>::load(data, index + i);
    if constexpr (Decoder<kType>::kUnit != 1) pair = times(pair, unit);  // unit x scale could overflow
    const int64_t low = layout.block_of(i);
    const int64_t high = kStep <= kMinBlock ? low : layout.block_of(i + kLanes);
    store_pair(
        {dequantized<kType>(pair.low, row, layout, low), dequantized<kType>(pair.high, row, layout, high)},
        values + i);
  }
  for (; i < count; ++i) {
    const int64_t block = layout.block_of(i);
    const float element = core::load(data, kType, index + i);
    const float scale = row.scales[block * layout.stride];
    values[i] = row.offsets == nullptr ? element * scale * layout.global
                                       : core::dequantized(element, scale, row.offsets[block]);
  }
}

}  // namespace lowmm::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
