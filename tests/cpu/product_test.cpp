// What depends on how the CPU back end cuts its work: sizes that cross its blocks, more threads than
// this machine has, and offsets past 32 bits.
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <vector>

#include "core/scale_rule.hpp"
#include "cpu/cpu.hpp"
#include "cpu/grid.hpp"
#include "each_instruction_set.hpp"
#include "reference/reference.hpp"

namespace lowmm::cpu {
namespace {

constexpr std::array kProducts{gemm_blocked, gemm_dot};

// Seeded normal values, quantized. `column_major` makes K the strided side.
struct Quantized {
  Quantized(const Format& format, int64_t rows, int64_t k, bool column_major, int threads = 1)
      : source(rows * k), codes(rows * k), scales(rows * blocks_along(k, format.block_k)) {
    std::mt19937 random(rows + k);
    std::normal_distribution<float> normal;
    std::ranges::generate(source, [&] { return normal(random); });
    core::MutableMatrix out{{codes.data(), format.element, 0, column_major ? 1 : k, column_major ? rows : 1},
                            {},
                            format,
                            rows,
                            k};
    if (format.scaled) out.scales = {scales.data(), DType::f32, 0, blocks_along(k, format.block_k), 1};
    quantize({1, {source.data(), DType::f32, 0, k, 1}, out, nullptr, {}, {}}, threads);
    const auto readable = [](const core::MutableArray& array) {
      return core::Array{array.data, array.type, 0, array.row_stride, array.column_stride};
    };
    matrix = {readable(out.elements), readable(out.scales), format, rows, k};
  }

  std::vector<float> source;
  std::vector<uint16_t> codes;
  std::vector<float> scales;
  core::Matrix matrix;
};

std::vector<float> multiply(decltype(gemm_dot)* product, const core::Matrix& a, const core::Matrix& w,
                            int threads) {
  std::vector<float> out(a.rows * w.rows, NAN);
  product({1, a.rows, w.rows, a.k, a, w, {{out.data(), DType::f32, 0, w.rows, 1}, {}, false}, false, {}},
          threads);
  return out;
}

void expect_right_for_any_thread_count(const core::Matrix& a, const core::Matrix& w) {
  const std::vector<float> exact = multiply(reference::gemm, a, w, 2);
  // K roundings of sums up to a few sqrt(K) add up, as a random walk, to a few K x 2^-24. A wrong term is
  // off by about 1.
  const float tolerance = 8 * static_cast<float>(a.k) * 0x1p-24F;
  for_each_instruction_set([&](const simd::Kernels& /*simd*/) {
    for (const auto product : kProducts) {
      SCOPED_TRACE(product == gemm_dot ? "dot" : "blocked");
      const std::vector<float> out = multiply(product, a, w, 1);
      for (size_t i = 0; i < out.size(); ++i) ASSERT_NEAR(out[i], exact[i], tolerance) << "output " << i;
      for (const int threads : {3, 40}) ASSERT_TRUE(multiply(product, a, w, threads) == out) << threads;
    }
  });
}

TEST(CpuProduct, EveryFormatAcrossStepsOfK) {
  const int64_t k = simd::kDotStretch + simd::kDepth + 37;
  for (const NamedFormat& format : formats()) {
    SCOPED_TRACE(format.name);
    const Quantized a(format.format, 7, k, false);
    expect_right_for_any_thread_count(a.matrix, Quantized(format.format, 133, k, false).matrix);
    expect_right_for_any_thread_count(a.matrix, Quantized(format.format, 34, k, true).matrix);
  }
}

TEST(CpuProduct, EveryTileHeight) {
  const Quantized w(Format::parse("fp8_block"), 45, 300, false);
  for (int64_t m = 1; m <= 25; ++m) {
    SCOPED_TRACE(m);
    expect_right_for_any_thread_count(Quantized(Format::parse("bf16"), m, 300, false).matrix, w.matrix);
  }
}

TEST(CpuProduct, SeveralBlocksOfTheOutput) {
  const Format format = Format::parse("fp8_row");
  expect_right_for_any_thread_count(Quantized(format, 301, 50, false).matrix,
                                    Quantized(format, 1100, 50, false).matrix);
}

TEST(CpuProduct, RowsThatLieMoreThanFourGigabytesApart) {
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
  for (const auto product : kProducts) {
    EXPECT_EQ(multiply(product, far, far, 1), (std::vector<float>{kK, 2 * kK, 2 * kK, 4 * kK}));
  }
  munmap(memory, kPitch + kK);
}

TEST(CpuQuantize, ThreadsShareALargeBlock) {
  for (const int threads : {1, 5}) {
    const Quantized tensor(Format::parse("fp8_tensor"), 19, kTaskElements + 77, false, threads);
    const uint32_t amax = core::magnitude_bits(std::ranges::max(tensor.source, {}, core::magnitude_bits));
    const core::BlockScale scale = core::searched_scale(amax, nullptr, DType::e4m3);
    std::vector<uint16_t> expected(tensor.codes.size());
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      core::store(expected.data(), DType::e4m3, i, tensor.source[i] * scale.multiplier);
    }
    EXPECT_EQ(tensor.scales[0], scale.scale);
    EXPECT_TRUE(tensor.codes == expected) << threads << " threads";
  }
}

}  // namespace
}  // namespace lowmm::cpu
