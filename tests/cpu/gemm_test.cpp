// What depends on how the CPU back end cuts its work: sizes that cross its blocks, more threads than
// this machine has, and offsets past 32 bits.
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "cpu/cpu.hpp"
#include "cpu/grid.hpp"
#include "each_instruction_set.hpp"
#include "quantized.hpp"
#include "reference/reference.hpp"

namespace lowmm::cpu {
namespace {

constexpr std::array kGemms{gemm_blocked, gemm_dot};

std::vector<float> multiply(decltype(gemm_dot)* gemm, const core::Matrix& a, const core::Matrix& w,
                            int threads) {
  std::vector<float> out(a.rows * w.rows, NAN);
  gemm({1, a.rows, w.rows, a.k, a, w, {{out.data(), DType::f32, 0, w.rows, 1}, {}, false}, false, {}},
       threads);
  return out;
}

void expect_right_for_any_thread_count(const core::Matrix& a, const core::Matrix& w) {
  const std::vector<float> exact = multiply(reference::gemm, a, w, 2);
  // K roundings of sums up to a few sqrt(K) add up, as a random walk, to a few K x 2^-24. A wrong term is
  // off by about 1.
  const float tolerance = 8 * static_cast<float>(a.k) * 0x1p-24F;
  for_each_instruction_set([&](const simd::Kernels& /*simd*/) {
    for (const auto gemm : kGemms) {
      SCOPED_TRACE(gemm == gemm_dot ? "dot" : "blocked");
      const std::vector<float> out = multiply(gemm, a, w, 1);
      for (size_t i = 0; i < out.size(); ++i) ASSERT_NEAR(out[i], exact[i], tolerance) << "output " << i;
      for (const int threads : {3, 40}) ASSERT_TRUE(multiply(gemm, a, w, threads) == out) << threads;
    }
  });
}

void expect_exactly(const core::Matrix& a, const core::Matrix& w, const std::vector<float>& expected) {
  for_each_instruction_set([&](const simd::Kernels& /*simd*/) {
    for (const auto gemm : kGemms) {
      EXPECT_EQ(multiply(gemm, a, w, 1), expected) << (gemm == gemm_dot ? "dot" : "blocked");
    }
  });
}

TEST(CpuGemm, EveryFormatAcrossStepsOfK) {
  const int64_t k = simd::kDotStretch + simd::kDepth + 37;
  for (const NamedFormat& format : formats()) {
    SCOPED_TRACE(format.name);
    const Quantized a(format.format, 7, k, false);
    expect_right_for_any_thread_count(a.matrix, Quantized(format.format, 133, k, false).matrix);
    expect_right_for_any_thread_count(a.matrix, Quantized(format.format, 34, k, true).matrix);
  }
}

TEST(CpuGemm, EveryTileHeight) {
  const Quantized w(Format::parse("fp8_block"), 45, 300, false);
  const Quantized with_offsets(Format::parse("int4z_g64"), 45, 300, false);
  for (int64_t m = 1; m <= 25; ++m) {
    SCOPED_TRACE(m);
    const Quantized a(Format::parse("bf16"), m, 300, false);
    expect_right_for_any_thread_count(a.matrix, w.matrix);
    expect_right_for_any_thread_count(a.matrix, with_offsets.matrix);
  }
}

TEST(CpuGemm, SeveralBlocksOfTheOutput) {
  const Format format = Format::parse("fp8_row");
  expect_right_for_any_thread_count(Quantized(format, 301, 50, false).matrix,
                                    Quantized(format, 1100, 50, false).matrix);
}

TEST(CpuGemm, RowsThatLieMoreThanFourGigabytesApart) {
  constexpr int64_t kPitch = (int64_t{1} << 32) + 64;
  constexpr int64_t kK = 70;
  // Only the two pages that are touched take memory.
  void* memory =
      mmap(nullptr, kPitch + kK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "this process may not reserve 4 GiB of addresses";
  for (int64_t k = 0; k < kK; ++k) {
    core::store(memory, DType::e4m3, k, 1);
    core::store(memory, DType::e4m3, kPitch + k, 2);
  }
  const float one = 1;
  const core::Matrix far{
      {memory, DType::e4m3, 0, kPitch, 1}, {&one, DType::f32}, Format::parse("fp8_tensor"), 2, kK};
  for (const auto gemm : kGemms) {
    EXPECT_EQ(multiply(gemm, far, far, 1), (std::vector<float>{kK, 2 * kK, 2 * kK, 4 * kK}));
  }
  munmap(memory, kPitch + kK);
}

// The sum climbs past 2^31 in odd steps, and comes back down to 127 x 3.
TEST(CpuGemm, Int8SumsAreExact) {
  constexpr int64_t kHalf = 140001;
  std::vector<int8_t> a(2 * kHalf + 1, 127);
  std::vector<int8_t> w(a.size(), 127);
  std::fill(w.begin() + kHalf, w.end(), -127);
  w.back() = 3;
  const auto matrix = [](const std::vector<int8_t>& row, const float& scale) {
    return core::Matrix{{row.data(), DType::i8, 0, 0, 1},
                        {&scale, DType::f32},
                        Format::parse("int8_row"),
                        1,
                        std::ssize(row)};
  };
  const float a_scale = 0.1F;
  const float w_scale = 0.7F;
  expect_exactly(matrix(a, a_scale), matrix(w, w_scale),
                 {static_cast<float>(127 * 3 * (double{a_scale} * w_scale))});
}

TEST(CpuGemm, Int4WeightsTakeActivationsNearTheEndsOfFp32) {
  constexpr int64_t kK = 256;
  const std::vector<uint8_t> codes(kK / 2, 0x7F);  // -1 and 7
  const core::Matrix w{
      {codes.data(), DType::i4, 0, 0, 1}, {&simd::kNoScale, DType::f32}, Format::parse("int4_g128"), 1, kK};
  for (const float value : {0x1p115F, 0x1p-126F}) {
    expect_exactly({{&value, DType::f32}, {}, Format::parse("fp32"), 1, kK}, w, {3 * kK * value});
  }
}

// Every element is its type's largest, so that under the scale 2^127 it has no FP32 value.
TEST(CpuGemm, TheLargestScaleCancelsTheSmallest) {
  constexpr int64_t kK = 96;
  constexpr std::array<uint8_t, 3> kRising{0, 127, 254};
  constexpr std::array<uint8_t, 3> kFalling{254, 127, 0};
  for (const Format& format : {Format::parse("mxfp8"), Format::parse("mxfp4")}) {
    const std::vector<uint8_t> codes(kK, format.element == DType::e4m3 ? 0x7E : 0x77);
    const auto matrix = [&](const std::array<uint8_t, 3>& scales) {
      return core::Matrix{
          {codes.data(), format.element, 0, 0, 1}, {scales.data(), DType::e8m0, 0, 0, 1}, format, 2, kK};
    };
    const float largest = core::element_max(format.element);
    expect_exactly(matrix(kRising), matrix(kFalling), std::vector<float>(4, kK * largest * largest));
    expect_exactly(matrix(kRising), matrix(kRising), std::vector<float>(4, INFINITY));
  }
}

}  // namespace
}  // namespace lowmm::cpu
