// The codec against the reference decoder: every code, and both sides of every rounding boundary.
#include "core/codec.hpp"

#include <array>
#include <cmath>

#include "gemm/rig.hpp"
#include "support/nearest_code.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr std::array kSmallTypes{DType::bf16, DType::f16, DType::e4m3, DType::e5m2,
                                 DType::e2m1, DType::i4,  DType::i8};

TEST(ReferenceDecoder, GivesThePublishedValues) {
  struct Known {
    DType type;
    uint32_t code;
    double value;
  };
  for (const auto& [type, code, value] : std::to_array<Known>({
           {DType::e4m3, 0x01, 0x1p-9},
           {DType::e4m3, 0x08, 0x1p-6},
           {DType::e4m3, 0x38, 1},
           {DType::e4m3, 0x78, 256},
           {DType::e4m3, 0xFE, -448},
           {DType::e5m2, 0x01, 0x1p-16},
           {DType::e5m2, 0x3C, 1},
           {DType::e5m2, 0x7B, 57344},
           {DType::e5m2, 0xFC, -HUGE_VAL},
           {DType::f16, 0x0001, 0x1p-24},
           {DType::f16, 0x7BFF, 65504},
           {DType::f16, 0x7C00, HUGE_VAL},
           {DType::bf16, 0xBFC0, -1.5},
           {DType::bf16, 0x0001, 0x1p-133},
           {DType::bf16, 0x7F80, HUGE_VAL},
           {DType::e8m0, 0, 0x1p-127},
           {DType::e8m0, 127, 1},
           {DType::e8m0, 254, 0x1p127},
           {DType::i4, 7, 7},
           {DType::i4, 8, -8},
           {DType::i4, 15, -1},
           {DType::i8, 0x7F, 127},
           {DType::i8, 0x80, -128},
       })) {
    EXPECT_EQ(decoded(type, code), value) << name(type) << ' ' << code;
  }
  EXPECT_TRUE(std::isnan(decoded(DType::e4m3, 0x7F)));
  EXPECT_TRUE(std::isnan(decoded(DType::e5m2, 0x7D)));
  EXPECT_TRUE(std::isnan(decoded(DType::e8m0, 0xFF)));
  constexpr std::array kE2m1{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  for (uint32_t code = 0; code < 16; ++code)
    EXPECT_EQ(decoded(DType::e2m1, code), code < 8 ? kE2m1[code] : -kE2m1[code - 8]);
}

TEST(Codec, DecodesEveryCode) {
  for (const DType type : kSmallTypes) {
    for (uint32_t code = 0; code < 1U << bit_width(type); ++code) {
      const std::array<uint16_t, 2> stored{static_cast<uint16_t>(code)};
      const double actual = core::load(stored.data(), type, 0);
      const double expected = decoded(type, code);
      const bool same = actual == expected && std::signbit(actual) == std::signbit(expected);
      ASSERT_TRUE(same || (std::isnan(actual) && std::isnan(expected))) << name(type) << ' ' << code;
    }
  }
}

TEST(Codec, EncodesToTheNearestCode) {
  for (const DType type : kSmallTypes) {
    for (const float value : rounding_boundaries(type)) {
      std::array<uint16_t, 2> code{};
      if (bit_width(type) == 4) {
        core::store_pair(code.data(), type, 0, value, 0);
      } else {
        core::store(code.data(), type, 0, value);
      }
      ASSERT_EQ(code[0], nearest_code(type, value)) << name(type) << ' ' << std::hexfloat << value;
    }
  }
}

TEST(Codec, KeepsEveryE8m0Code) {
  for (uint32_t code = 0; code < 256; ++code) {
    const float value = core::decode_e8m0(static_cast<uint8_t>(code));
    EXPECT_TRUE(same_values({value}, {static_cast<float>(decoded(DType::e8m0, code))}, 1));
    EXPECT_EQ(core::encode_e8m0(value), code);
  }
}

TEST(Reference, NarrowsToTheNearestCode) {
  for (const DType type : {DType::bf16, DType::f16}) {
    const std::vector<float> values = rounding_boundaries(type);
    const Rig rig({.n = std::ssize(values), .k = 0, .out_type = type, .bias_type = DType::f32}, kCpu);
    rig.bias().fill([&](int64_t /*row*/, int64_t column) { return values[column]; });
    rig.run(rig.plans("reference").data());
    std::vector<uint32_t> expected(values.size());
    for (size_t i = 0; i < values.size(); ++i) expected[i] = nearest_code(type, 0.0 + values[i]);
    EXPECT_TRUE(same_codes(rig.out().codes(), expected, std::ssize(values))) << name(type);
  }
}

TEST(Reference, RoundsOnce) {
  // FP32 would drop the last term and leave a tie, which goes down to 1.
  constexpr std::array kTerms{1.0F, 0x1p-8F, 0x1p-40F};
  const Rig rig({.k = 3}, kCpu, {[&](int64_t /*row*/, int64_t column) { return kTerms[column]; }}, {});
  EXPECT_EQ(rig.out().values(rig.run(rig.plans("reference").data())).front(), 1 + 0x1p-7F);
}

}  // namespace
}  // namespace lowmm::test
