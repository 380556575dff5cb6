// Four-bit codes to and from floating point, in few instructions.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "core/codec.hpp"
#include "core/packed_layout.hpp"
#include "core/portability.hpp"
#include "cuda/ptx/logic.hpp"
#include "lowmm/view.hpp"

namespace lowmm::cuda {

// Bits 0 to 3 and 16 to 19 of a word become a pair of kType, BF16 or FP16, which one exact subtraction or
// multiplication turns into the codes' values.
template <DType kType>
struct NibbleBits {
  static constexpr bool kHalf = kType == DType::f16;
  static constexpr uint32_t kNibbles = 0x000F000FU;

  // The magic number of INT4 conversion: 8 more than the power of two whose last fraction bit counts ones.
  static constexpr uint32_t kInt4Bias = kHalf ? 0x64086408U : 0x43084308U;

  // The two INT4 values, too large by kInt4Bias.
  LOWMM_HD static uint32_t biased_int4(uint32_t word) { return ptx::and_xor(word, kNibbles, kInt4Bias); }

  // Nibbles `index` and `index` + 4 with one shift for a word, since the odd ones stay where they are. In
  // BF16 those reach the exponent, so all are subnormal or just beyond. A value is kPlacedGain times (these x
  // kPlacedFactors + kPlacedAddends), by half `index` % 2 of those pairs.
  LOWMM_HD static uint32_t placed_int4(uint32_t word, int index) {
    const uint32_t bytes = word >> index / 2 * 8;
    const uint32_t mask = kNibbles << index % 2 * 4;
    return kHalf ? ptx::and_xor(bytes, mask, 0x64886488U) : ptx::xor_and(bytes, 0x00880088U, mask);
  }
  static constexpr uint32_t kPlacedFactors = kHalf ? 0x2C003C00U : 0x7D007F00U;  // 1, 1/16 or 2^127, 2^123
  static constexpr uint32_t kPlacedAddends = kHalf ? 0xD488E488U : 0xBE00BE00U;  // -1160, -72.5 or twice -1/8
  static constexpr float kPlacedGain = kHalf ? 1 : 64;

  // 2^14 or 2^126: what lies between the two types' exponent biases.
  static constexpr uint32_t kE2m1Factor = kHalf ? 0x74007400U : 0x7E807E80U;

  // Nibbles `index` and `index` + 4, too small by kE2m1Factor. The subnormal code lands on a subnormal.
  LOWMM_HD static uint32_t small_e2m1(uint32_t word, int index = 0) {
    const int rest = index % 2 * 4;
    const uint32_t codes = word >> index / 2 * 8 & kNibbles << rest;
    if (kHalf) return (codes << (9 - rest) | codes << (12 - rest)) & 0x8E008E00U;
    return codes * ((1U << 6 | 1U << 12) >> rest) & core::SpreadWord::kPlaces;
  }

  // The same from a word of an atom. FP16 has the same sign, and its exponent ends three bits higher.
  LOWMM_HD static uint32_t small_spread_e2m1(uint32_t word, int index) {
    using core::SpreadWord;
    if (!kHalf) return SpreadWord::placed(word, index);
    const uint32_t both = index < 3 ? (word & SpreadWord::kPlaces >> 3 * index) * (9U << 3 * index)
                                    : SpreadWord::placed(word, index) * 9;
    return both & 0x8E008E00U;
  }
};

// 2^9: what int4_to_small_e4m3() leaves out.
inline constexpr float kSmallE4m3Factor = 512.0F;

// The low or the high nibbles of four bytes. E4M3's codes 0 to 15 are evenly spaced, so a sign and a
// magnitude are that format already.
LOWMM_HD uint32_t int4_to_small_e4m3(uint32_t bytes, int high) {
  const uint32_t codes = high == 0 ? bytes : bytes >> 4;
  const uint32_t negative = codes >> 3 & 0x01010101U;
  return ((codes & 0x07070707U) ^ negative * 7) + negative * 0x81;
}

// The E2M1 codes of eight values that are not NaN. As a function of the magnitude, the code is the least of
// three lines and 7. An addition to 2^23 rounds each line once, ties to even, and leaves it in the low bits.
LOWMM_HD uint32_t encode_e2m1_word(const std::array<float, 8>& values) {
  constexpr float kOnes = 0x1p23F;
  uint32_t magnitudes = 0;
  uint32_t signs = 0;
  for (int i = 7; i >= 0; --i) {
    const float magnitude = fabsf(values[i]);
    const float low = fminf(fmaf(magnitude, 2.0F, kOnes), magnitude + (kOnes + 2));
    const float code = fminf(low, fminf(fmaf(magnitude, 0.5F, kOnes + 4), kOnes + 7));
    magnitudes = magnitudes * 16 + (core::bit_cast<uint32_t>(code) - core::bit_cast<uint32_t>(kOnes));
    signs = signs << 4 | core::bit_cast<uint32_t>(values[i]) >> 28;
  }
  return magnitudes | (signs & 0x88888888U);
}

}  // namespace lowmm::cuda
