#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>

#include "core/codec.hpp"
#include "cuda/divisor.hpp"
#include "cuda/extent.hpp"
#include "cuda/fp8_bits.hpp"
#include "cuda/nibble_bits.hpp"

namespace lowmm::cuda {
namespace {

TEST(Divisor, AgreesWithDivisionAtEveryMagnitude) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  std::mt19937_64 random(1);
  const auto draw = [&] { return static_cast<int64_t>(random() >> (1 + random() % 63)); };
  for (int trial = 0; trial < 20000; ++trial) {
    const int64_t value = trial < 63 ? int64_t{1} << trial : std::max<int64_t>(draw(), 1);
    const Divisor divisor(value);
    const int64_t last_multiple = kLargest / value * value;
    for (const int64_t dividend :
         {int64_t{0}, value - 1, value, draw(), last_multiple - 1, last_multiple, kLargest}) {
      const Divisor::Result result = divisor.divide(dividend);
      ASSERT_EQ(result.quotient, dividend / value) << dividend << " / " << value;
      ASSERT_EQ(result.remainder, dividend % value) << dividend << " % " << value;
    }
  }
}

TEST(Extent, NumbersPositionsPast32Bits) {
  const Extent extent(3, 65537, 32768);
  const Position last = extent.position(extent.count() - 1);
  EXPECT_EQ(extent.count(), 6442549248);
  EXPECT_EQ(last.batch, 2);
  EXPECT_EQ(last.row, 65536);
  EXPECT_EQ(last.column, 32767);
}

TEST(Fp8Bits, EveryPairOfE4m3CodesDecodesExactly) {
  const auto same = [](uint32_t half, uint32_t code) {
    const float value = core::decode_f16(static_cast<uint16_t>(half)) * 256;
    const float expected = core::decode_e4m3(static_cast<uint8_t>(code));
    return std::isnan(expected) ? std::isnan(value)
                                : core::bit_cast<uint32_t>(value) == core::bit_cast<uint32_t>(expected);
  };
  for (uint32_t low = 0; low < 256; ++low) {
    for (uint32_t high = 0; high < 256; ++high) {
      const uint32_t pair = e4m3_pair_over_256(high << 24 | low << 8);
      ASSERT_TRUE(same(pair, low) && same(pair >> 16, high)) << low << ", " << high;
    }
  }
}

template <DType kType>
void expect_nibbles_decode(float (*decode)(uint16_t)) {
  using Bits = NibbleBits<kType>;
  for (uint32_t codes = 0; codes < 256; ++codes) {
    const uint32_t word = 0xFFF0FFF0U | codes >> 4 << 16 | (codes & 15);
    for (const int half : {0, 16}) {
      const auto value = [&](uint32_t pair) { return decode(static_cast<uint16_t>(pair >> half)); };
      const auto code = static_cast<uint8_t>(word >> half);
      ASSERT_EQ(value(Bits::biased_int4(word)) - value(Bits::kInt4Bias), core::decode_i4(code));
      for (int index = 0; index < 4; ++index) {
        const auto of_row = [&](uint32_t pair) {
          return decode(static_cast<uint16_t>(pair >> index % 2 * 16));
        };
        const float placed = value(Bits::placed_int4(std::rotl(word, 4 * index), index));
        ASSERT_EQ((placed * of_row(Bits::kPlacedFactors) + of_row(Bits::kPlacedAddends)) * Bits::kPlacedGain,
                  core::decode_i4(code));
      }
      ASSERT_EQ(core::bit_cast<uint32_t>(value(Bits::small_e2m1(word)) * value(Bits::kE2m1Factor)),
                core::bit_cast<uint32_t>(core::decode_e2m1(code)));
    }
  }
}

TEST(NibbleBits, EveryPairOfCodesDecodesExactly) {
  expect_nibbles_decode<DType::f16>(core::decode_f16);
  expect_nibbles_decode<DType::bf16>(core::decode_bf16);
}

TEST(NibbleBits, EverySpreadWordGivesItsCodesBack) {
  for (uint32_t low = 0; low < 1U << 16; ++low) {
    const uint32_t nibbles = low | low * 40503U << 16;
    const uint32_t word = core::SpreadWord::of(nibbles);
    for (int i = 0; i < 4; ++i) {
      ASSERT_EQ(core::SpreadWord::nibbles(word, i), nibbles >> 4 * i & 0x000F000FU);
      ASSERT_EQ(NibbleBits<DType::bf16>::small_spread_e2m1(word, i),
                NibbleBits<DType::bf16>::small_e2m1(nibbles, i));
      ASSERT_EQ(NibbleBits<DType::f16>::small_spread_e2m1(word, i),
                NibbleBits<DType::f16>::small_e2m1(nibbles, i));
    }
  }
}

TEST(NibbleBits, WordsEncodeAsTheCodecDoesAtAndBesideEveryTie) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (int eighths = 0; eighths <= 64; ++eighths) {
    const float x = static_cast<float>(eighths) / 8;
    const float below = std::nextafter(x, -kInfinity);
    const float above = std::nextafter(x, kInfinity);
    const std::array values{x, -x, below, -below, above, -above, x * 1e30F, -kInfinity};
    const uint32_t word = encode_e2m1_word(values);
    for (size_t i = 0; i < values.size(); ++i)
      ASSERT_EQ(word >> 4 * i & 15, core::encode_e2m1(values[i])) << values[i];
  }
}

TEST(NibbleBits, EveryPairOfInt4CodesBecomesE4m3Exactly) {
  for (uint32_t byte = 0; byte < 256; ++byte) {
    for (const int high : {0, 1}) {
      const int code = static_cast<int>((byte >> 4 * high & 15U) ^ 8U) - 8;
      const uint32_t word = int4_to_small_e4m3(byte << 16 | 0x88FFU, high);
      EXPECT_EQ(core::decode_e4m3(word >> 16 & 0xFFU) * kSmallE4m3Factor, code) << byte;
      EXPECT_EQ(word >> 24, 0U);
    }
  }
}

}  // namespace
}  // namespace lowmm::cuda
