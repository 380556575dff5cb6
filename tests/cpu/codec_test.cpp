// The vector loops against the scalar codec and scale rules, bit for bit.
#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <set>
#include <vector>

#include "core/problem.hpp"
#include "core/scale_rule.hpp"
#include "each_instruction_set.hpp"

namespace lowmm::cpu {
namespace {

constexpr std::array kNarrowTypes{DType::bf16, DType::f16, DType::e4m3, DType::e5m2};

// Every sign, exponent and seven leading fraction bits, with the low bits on and beside each tie.
// The count is odd, so that runs have a tail.
std::vector<float> hard_values() {
  std::vector<float> values{1};
  for (uint32_t high = 0; high <= 0xFFFF; ++high) {
    for (const uint32_t tie : {0x0U, 0x1000U, 0x2000U, 0x3000U, 0x4000U, 0x8000U, 0xC000U}) {
      for (const uint32_t low : {tie - 1, tie, tie + 1}) {
        values.push_back(core::bit_cast<float>(high << 16 | (low & 0xFFFF)));
      }
    }
  }
  return values;
}

// The payload of an FP32 NaN is not promised.
bool same(float a, float b) {
  return core::bit_cast<uint32_t>(a) == core::bit_cast<uint32_t>(b) || (std::isnan(a) && std::isnan(b));
}

TEST(CpuDispatch, EachInstructionSetGetsItsOwnKernelsAndTheBestComesBack) {
  const std::string_view best = simd::kernels().instruction_set;
  std::set<std::string_view> names;
  for_each_instruction_set([&](const simd::Kernels& simd) {
    std::cout << "Testing " << simd.instruction_set << '\n';
    names.insert(simd.instruction_set);
  });
  EXPECT_FALSE(names.empty());
  EXPECT_EQ(names.size(), simd::instruction_sets().size());
  EXPECT_EQ(simd::kernels().instruction_set, best);
}

TEST(CpuCodec, DecodesEveryCode) {
  std::vector<uint16_t> codes(0x10002);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<uint16_t>(i);
  for_each_instruction_set([&](const simd::Kernels& simd) {
    for (const DType type : kNarrowTypes) {
      for (const float scale : {1.0F, 0.3F, 1e37F, 1e-38F}) {
        std::vector<float> values(codes.size() - 1);
        simd.codec(type).decode(codes.data(), 1, std::ssize(values), scale, values.data());
        for (int64_t i = 0; i < std::ssize(values); ++i) {
          ASSERT_PRED2(same, values[i], core::load(codes.data(), type, i + 1) * scale)
              << name(type) << " " << i;
        }
      }
    }
  });
}

TEST(CpuCodec, EncodesAsTheScalarCodec) {
  const std::vector<float> values = hard_values();
  for (const DType type : kNarrowTypes) {
    std::vector<uint16_t> expected(values.size() + 64, 0xABAB);
    const std::vector<uint16_t> blank = expected;
    for (int64_t i = 0; i < std::ssize(values); ++i) core::store(expected.data(), type, i + 1, values[i]);
    for_each_instruction_set([&](const simd::Kernels& simd) {
      std::vector<uint16_t> codes = blank;
      simd.codec(type).encode(values.data(), std::ssize(values), codes.data(), 1);
      EXPECT_TRUE(codes == expected) << name(type) << " differs at byte "
                                     << 2 * (std::ranges::mismatch(codes, expected).in1 - codes.begin());
    });
  }
}

TEST(CpuCodec, AppliesAGivenScaleAsTheScalarRule) {
  const std::vector<float> values = hard_values();
  for_each_instruction_set([&](const simd::Kernels& simd) {
    for (const float multiplier : {0.0F, -0.7F, 3e20F, core::quiet_nan()}) {
      std::vector<float> scaled = values;
      simd.apply_given_scale(scaled.data(), std::ssize(scaled), multiplier);
      for (size_t i = 0; i < values.size(); ++i) {
        ASSERT_PRED2(same, scaled[i], core::under_given_scale(values[i], multiplier)) << values[i];
      }
    }
  });
}

TEST(CpuCodec, FindsTheLargestMagnitudeInAnyLane) {
  for_each_instruction_set([](const simd::Kernels& simd) {
    for (const float largest : {-3.0F, INFINITY, core::quiet_nan()}) {
      for (int64_t at = 0; at < 37; ++at) {
        std::vector<float> values(37, 2);
        values[at] = largest;
        ASSERT_EQ(simd.amax_bits(values.data(), 37), core::magnitude_bits(largest)) << at;
      }
    }
  });
}

}  // namespace
}  // namespace lowmm::cpu
