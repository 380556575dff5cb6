// The checks must catch the faults that kernels really have.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "check/quantize_check.hpp"
#include "check/sampled_rows.hpp"
#include "ops/gemm_fixture.hpp"
#include "peers/cublas_scales.hpp"
#include "peers/tiled_scales.hpp"
#include "support.hpp"

namespace lowmm::bench {
namespace {

Copies normal_values(Machine& machine, const Dims& shape, uint64_t seed) {
  Copies values(machine, {DType::bf16}, shape, 1);
  values.fill_normal(seed);
  return values;
}

TEST(Sampling, PicksBothEndsAndNothingTwice) {
  for (int64_t count = 1; count < 300; ++count) {
    const std::vector<int64_t> picked = pick(count, 24);
    ASSERT_EQ(std::ssize(picked), std::min<int64_t>(count, 24));
    EXPECT_EQ(picked.front(), 0);
    EXPECT_EQ(picked.back(), count - 1);
    EXPECT_EQ(std::ranges::adjacent_find(picked, std::greater_equal()), picked.end());
  }
}

TEST(Sampling, InputsAreStandardNormalWhateverTheThreads) {
  constexpr int64_t kCount = 100'001;
  const auto draw = [](int threads, uint64_t seed) {
    const auto machine = open_cpu(threads);
    return dequantized_rows(*machine, normal_values(*machine, {1, kCount}, seed)[0], pick(1, 1), pick(1, 1));
  };
  const std::vector<double> values = draw(1, 1);
  const std::vector<double> others = draw(1, 2);
  EXPECT_EQ(values, draw(2, 1));
  const auto mean = [&](const auto& term) {
    double sum = 0;
    for (int64_t i = 0; i < kCount; ++i) sum += term(i);
    return sum / kCount;
  };
  EXPECT_NEAR(mean([&](int64_t i) { return values[i]; }), 0, 0.02);
  EXPECT_NEAR(mean([&](int64_t i) { return std::pow(values[i], 2); }), 1, 0.02);
  EXPECT_NEAR(mean([&](int64_t i) { return std::pow(values[i], 4); }), 3, 0.15);
  EXPECT_NEAR(mean([&](int64_t i) { return values[i] * others[i]; }), 0, 0.02);
}

class GemmResult : public testing::Test {
 protected:
  static constexpr Shape kShape{.m = 130, .n = 300, .k = 260, .batch = 2};
  static constexpr int64_t kCount = kShape.batch * kShape.m * kShape.n;

  GemmResult() {
    fixture_.poison();
    gemm(fixture_.packed_problem(last_), machine_->context());
  }

  void change(int64_t index, float factor, float offset) {
    const MutableView out = fixture_.output(last_);
    core::store(out.data, out.type, index, core::load(out.data, out.type, index) * factor + offset);
  }

  std::unique_ptr<Machine> machine_ = open_cpu(1);
  Operand a_ = normal_values(*machine_, kShape.dims(kShape.m, kShape.k), 1)[0];
  Operand w_ = normal_values(*machine_, kShape.dims(kShape.n, kShape.k), 2)[0];
  GemmInputs inputs_{kShape, a_, w_, GemmCheck(*machine_, kShape, a_, w_)};
  GemmFixture fixture_{*machine_, inputs_, {.kernel = Kernel::parse("fp8_group:fp8_block"), .for_us = true}};
  int last_ = fixture_.rotation.copies - 1;
};

TEST_F(GemmResult, ARightOnePassesWithTheNoiseOfItsFormats) {
  const Verdict verdict = fixture_.check();
  EXPECT_EQ(verdict.fault, "");
  const Accuracy accuracy = verdict.accuracy.value_or(Accuracy{});
  EXPECT_NEAR(accuracy.kernel_error.value_or(0), 1.65e-3, 2e-4);  // of rounding to BF16
  EXPECT_NEAR(accuracy.sqnr_db, 28.6, 0.5);                       // of two E4M3 operands
}

TEST_F(GemmResult, OneWrongCornerFails) {
  change(kCount - 1, 1, 2);
  EXPECT_TRUE(mentions(fixture_.check().fault, "out[1, 129, 299]"));
}

TEST_F(GemmResult, ASmallErrorEverywhereFails) {
  for (int64_t i = 0; i < kCount; ++i) change(i, 1.01F, 0);
  EXPECT_TRUE(mentions(fixture_.check().fault, "relative error"));
}

TEST_F(GemmResult, AnUnwrittenElementFailsWhereverItLies) {
  for (int row = 1; row <= 20; ++row)
    machine_->poison(static_cast<uint16_t*>(fixture_.output(last_).data) + row * 301, 2);
  EXPECT_TRUE(mentions(fixture_.check().fault, "20 of 78000 outputs"));
}

TEST_F(GemmResult, Fp32InputsShowLostBits) {
  for (const auto& [name, passes] : {std::pair{"fp32", false}, {"fp32:int4_g128", false}, {"tf32", true}}) {
    GemmFixture fixture(*machine_, inputs_, {.kernel = Kernel::parse(name), .for_us = true});
    const int last = fixture.rotation.copies - 1;
    gemm(fixture.packed_problem(last), machine_->context());
    EXPECT_EQ(fixture.check().fault, "") << name;
    auto* a = static_cast<uint32_t*>(fixture.activations(last).data.data);
    for (int64_t i = 0; i < kShape.batch * kShape.m * kShape.k; ++i) a[i] &= ~0x1FFFU;
    gemm(fixture.packed_problem(last), machine_->context());
    EXPECT_EQ(fixture.check().fault.empty(), passes) << name;
  }
}

TEST_F(GemmResult, Int32AccumulatorsAreScaledAndChecked) {
  GemmFixture fixture(*machine_, inputs_,
                      {.kernel = Kernel::parse("int8_tensor:int8_row"), .for_peer = true, .int32_acc = true});
  const int last = fixture.rotation.copies - 1;
  const auto* a = static_cast<const int8_t*>(fixture.activations(last).data.data);
  const auto* w = static_cast<const int8_t*>(fixture.plain_weights(last).data.data);
  auto* acc = static_cast<int32_t*>(fixture.output(last).data);
  const auto [m, n, k, batch] = kShape;
  for (int64_t i = 0; i < kCount; ++i)
    acc[i] = std::inner_product(a + i / n * k, a + (i / n + 1) * k, w + (i / n / m * n + i % n) * k, 0);
  EXPECT_EQ(fixture.check().fault, "");
  acc[kCount - 1] += 100;
  EXPECT_TRUE(mentions(fixture.check().fault, "out[1, 129, 299]"));
}

TEST(QuantizeCheck, OneBitOfACodeOrAScaleFails) {
  const auto machine = open_cpu(1);
  const Operand source = normal_values(*machine, {200, 140}, 1)[0];
  for (const NamedFormat& named : formats()) {
    SCOPED_TRACE(named.name);
    Copies out(*machine, named.format, source.data.shape, 1);
    out.poison_all();
    EXPECT_TRUE(mentions(judge_quantized(*machine, source, out[0]).fault, "unwritten"));
    out.convert(source);
    EXPECT_EQ(judge_quantized(*machine, source, out[0]).fault, "");
    for (void* part : {out[0].data.data, out[0].scales.data, out[0].offsets.data}) {
      if (part == nullptr) continue;
      out.convert(source);
      *static_cast<uint8_t*>(part) ^= 1U;
      // One bit of an E8M0 scale is a factor of 2, which the noise shows first.
      const bool doubled = named.name == "mxfp8" && part == out[0].scales.data;
      EXPECT_TRUE(
          mentions(judge_quantized(*machine, source, out[0]).fault, doubled ? "SQNR" : "from row 0 differ"));
    }
  }
}

// The first scales of one matrix in cuBLASLt's layout, given that ours are 1, 2, 3 and so on.
std::pair<ScaleMode, std::vector<float>> for_cublas(const char* kernel_name, bool weights, int64_t rows,
                                                    size_t count) {
  const Kernel kernel = Kernel::parse(kernel_name);
  const Format& format = weights ? kernel.w : kernel.a;
  const ScaleLayout layout = ScaleLayout::of(format, weights ? kernel.a : kernel.w, weights, rows, 300);
  std::vector<float> scales(1000);
  std::ranges::generate(scales, [next = 0.0F]() mutable { return ++next; });
  std::vector<float> arranged = layout.arrange(scales, format, 1);
  arranged.resize(count);
  return {layout.mode, arranged};
}

TEST(CublasScales, FollowItsLayouts) {
  using Expected = std::pair<ScaleMode, std::vector<float>>;
  EXPECT_EQ(for_cublas("fp8_tensor", true, 4, 1), Expected(ScaleMode::scalar, {1}));
  EXPECT_EQ(for_cublas("fp8_row", false, 3, 3), Expected(ScaleMode::outer_vector, {1, 2, 3}));
  EXPECT_EQ(for_cublas("fp8_tensor:fp8_row", false, 3, 3), Expected(ScaleMode::outer_vector, {1, 1, 1}));
  EXPECT_EQ(for_cublas("fp8_group:fp8_block", false, 2, 6),
            Expected(ScaleMode::vector_128, {1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(for_cublas("fp8_block", false, 2, 6), Expected(ScaleMode::vector_128, {1, 1, 2, 2, 3, 3}));
  EXPECT_EQ(for_cublas("fp8_block", true, 132, 8),
            Expected(ScaleMode::block_128x128, {1, 2, 3, 0, 4, 5, 6, 0}));
}

TEST(CublasScales, MicroscaledOnesAreTiledForEachCopyAndMatrix) {
  const auto machine = open_cpu(1);
  const Dims shape{2, 130, 80};
  Copies weights(*machine, Format::parse("nvfp4"), shape, 1);
  weights.convert(normal_values(*machine, shape, 1)[0]);
  const TiledScales tiled(*machine, weights[0], 3);
  const auto* plain = static_cast<const std::byte*>(weights[0].scales.data);
  // Row 129 and column 4 of 5 lie in the last of four tiles.
  EXPECT_EQ(tiled.at(2, 1)[3 * 512 + 16], plain[(130 + 129) * 5 + 4]);
  EXPECT_EQ(tiled.at(0, 0)[16 + 4 + 2], plain[33 * 5 + 2]);
  EXPECT_EQ(tiled.global_scale(1), static_cast<const float*>(weights[0].global_scale.data)[1]);
}

}  // namespace
}  // namespace lowmm::bench
