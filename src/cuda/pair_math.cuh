// Arithmetic on two 16-bit values in a word.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/pair_codec.cuh"

namespace lowmm::cuda {

// kType is BF16 or FP16.
template <DType kType>
struct PairMath {
  static constexpr bool kHalf = kType == DType::f16;
  static constexpr uint32_t kMinusZeros = 0x80008000U;  // adding them changes no value

  // For an exponent that is normal in the type.
  LOWMM_HD static constexpr uint32_t power_of_two(int exponent) {
    return 0x10001U * (kHalf ? (exponent + 15) << 10 : (exponent + 127) << 7);
  }

  __device__ __forceinline__ static uint32_t mul(uint32_t a, uint32_t b) {
    return bits_of(__hmul2_rn(pair(a), pair(b)));
  }
  __device__ __forceinline__ static uint32_t fma(uint32_t a, uint32_t b, uint32_t c) {
    return bits_of(__hfma2(pair(a), pair(b), pair(c)));
  }

  // Broadcasts one of the two values. As an operand of mul() or fma() it costs no instruction.
  __device__ __forceinline__ static uint32_t both(uint32_t a, int half) {
    return bits_of(half == 0 ? Pair(pair(a).x, pair(a).x) : Pair(pair(a).y, pair(a).y));
  }

  // Converts an FP16 pair to kType, which is exact for FP8 and INT8 values.
  __device__ __forceinline__ static uint32_t from_f16(uint32_t a) {
    return kHalf ? a : narrow_pair(upcast_pair(a, DType::f16), kType);
  }

 private:
  using Raw = std::conditional_t<kHalf, __half2_raw, __nv_bfloat162_raw>;
  using Pair = std::conditional_t<kHalf, __half2, __nv_bfloat162>;

  __device__ __forceinline__ static Pair pair(uint32_t bits) { return Pair(core::bit_cast<Raw>(bits)); }
};

// The INT4 codes of an atom's word as an MMA's fragment, exactly, but too small by kGain. Registers 0 and 2
// belong to the lane's upper row, and 1 and 3 to its lower one.
template <DType kType>
struct Int4Codes {
  using Math = PairMath<kType>;
  using Bits = NibbleBits<kType>;
  static constexpr float kGain = Bits::kPlacedGain;
  static constexpr uint32_t kOverGain = Math::power_of_two(Math::kHalf ? 0 : -6);

  // Other addends and factors, one for each row, shift and scale the codes in the same instruction.
  __device__ __forceinline__ static uint32_t pair(uint32_t word, int index,
                                                  uint32_t addends = Bits::kPlacedAddends,
                                                  uint32_t factors = Bits::kPlacedFactors) {
    return Math::fma(Bits::placed_int4(word, index), Math::both(factors, index % 2),
                     Math::both(addends, index % 2));
  }

  __device__ __forceinline__ static uint32_t addends_for(float2 zero_points) {
    return Math::fma(narrow_pair(zero_points, kType), kOverGain, Bits::kPlacedAddends);
  }
};

// NVFP4's E4M3 scales as factors for NibbleBits::small_spread_e2m1(). Each product is exact, and too small by
// kGain, which keeps it within the type's range.
template <DType kType>
struct Nvfp4Factors {
  using Math = PairMath<kType>;
  static constexpr float kGain = Math::kHalf ? 128 : 256;

  __device__ __forceinline__ static uint32_t of(uint32_t two_scales) {
    return Math::mul(Math::from_f16(fp8_pair_to_f16<DType::e4m3>(two_scales, 0)),
                     Math::power_of_two(Math::kHalf ? 14 - 7 : 126 - 8));
  }
};

inline constexpr uint32_t kLeastE8m0Pair = 0x00400040U;  // in BF16

// E8M0 bytes 0 and 2 of a word, or 1 and 3, as BF16. The least scale is subnormal, and NaN becomes infinity.
__device__ __forceinline__ uint32_t e8m0_pair_to_bf16(uint32_t word, int odd) {
  return __vmaxu2((odd == 0 ? word << 7 : word >> 1) & 0x7F807F80U, kLeastE8m0Pair);
}

}  // namespace lowmm::cuda
