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

constexpr std::array kNarrowTypes{DType::bf16, DType::f16, DType::e4m3, DType::e5m2,
                                  DType::e2m1, DType::i4,  DType::i8};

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

// Every code, in a run that starts inside its array and has a tail.
void expect_decoded(DType type, simd::RowScales row, const simd::ScaleLayout& layout = {}) {
  constexpr int64_t kCount = 0x10003;
  std::vector<uint16_t> codes(kCount + 2);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<uint16_t>(i);
  for_each_instruction_set([&](const simd::Kernels& simd) {
    std::vector<float> values(kCount);
    simd.codec(type).decode(codes.data(), 2, kCount, row, layout, values.data());
    for (int64_t i = 0; i < kCount; ++i) {
      const int64_t block = (layout.skipped + i) / (int64_t{1} << layout.block_bits);
      const float expected =
          core::dequantized(core::load(codes.data(), type, i + 2), row.scales[block * layout.stride],
                            row.offsets == nullptr ? -0.0F : row.offsets[block], layout.global);
      ASSERT_PRED2(same, values[i], expected) << name(type) << " " << i;
    }
  });
}

TEST(CpuCodec, DecodesEveryCode) {
  for (const float scale : {1.0F, 0.3F, 1e37F, 1e-38F}) {
    for (const DType type : kNarrowTypes) expect_decoded(type, {&scale});
    expect_decoded(DType::e8m0, {&scale});
  }
}

TEST(CpuCodec, DecodesUnderBlockScalesOffsetsAndAGlobalScale) {
  std::vector<float> numbers(0x4000);
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = std::sin(static_cast<float>(i));
  expect_decoded(DType::e2m1, {numbers.data()}, {.stride = 3, .global = 0.3F, .block_bits = 4});
  expect_decoded(DType::i4, {numbers.data(), &numbers[9]}, {.stride = 1, .block_bits = 7, .skipped = 96});
}

TEST(CpuCodec, EncodesAsTheScalarCodec) {
  const std::vector<float> values = hard_values();
  for (const DType type : kNarrowTypes) {
    std::vector<uint16_t> expected(values.size() + 64, 0xABAB);
    const std::vector<uint16_t> blank = expected;
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (!core::is_4bit(type)) {
        core::store(expected.data(), type, i + 2, values[i]);
      } else if (i % 2 == 0) {
        core::store_pair(expected.data(), type, i + 2, values[i],
                         i + 1 < std::ssize(values) ? values[i + 1] : 0);
      }
    }
    for_each_instruction_set([&](const simd::Kernels& simd) {
      std::vector<uint16_t> codes = blank;
      simd.codec(type).encode(values.data(), std::ssize(values), codes.data(), 2);
      EXPECT_TRUE(codes == expected) << name(type) << " differs at byte "
                                     << 2 * (std::ranges::mismatch(codes, expected).in1 - codes.begin());
    });
  }
}

void expect_scaled(const std::vector<float>& values, const core::BlockScale& block, DType type, bool given) {
  const auto rule = given ? core::to_element_under_given : core::to_element;
  for_each_instruction_set([&](const simd::Kernels& simd) {
    std::vector<float> scaled = values;
    simd.to_elements(scaled.data(), std::ssize(scaled), block, type, given);
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_PRED2(same, scaled[i], rule(values[i], block, type)) << values[i];
    }
  });
}

TEST(CpuCodec, AppliesAScaleAsTheScalarRules) {
  const std::vector<float> values = hard_values();
  for (const DType type : {DType::e4m3, DType::i4}) {
    for (const float scale : {0.0F, -0.7F, 3e-20F, core::quiet_nan()}) {
      expect_scaled(values, core::given_scale(scale), type, true);
    }
    expect_scaled(values, {0.3F, 1 / 0.3F, 0.1F}, type, false);
  }
}

TEST(CpuCodec, FindsTheEndsOfARangeInAnyLane) {
  for_each_instruction_set([](const simd::Kernels& simd) {
    for (int64_t at = 0; at < 37; ++at) {
      std::vector<float> values(37, 2);
      values[at] = 1;
      values[(at + 5) % 37] = 3;
      core::BlockRange range{0, 1.5F, 2.5F};
      simd.extend_range(values.data(), 37, range);
      ASSERT_EQ(range.min, 1) << at;
      ASSERT_EQ(range.max, 3) << at;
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
