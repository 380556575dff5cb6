// Seeded random properties. A failure is shrunk, and printed with the RC_PARAMS that repeats it.
#include <rapidcheck.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "api/overlap.hpp"
#include "gemm/expectation.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

class Properties : public DeviceTest {
 protected:
  void SetUp() override {
    if (quick()) GTEST_SKIP() << "too slow for a quick run";
    DeviceTest::SetUp();
  }
};

TEST_P(Properties, AnyGemmIsRightOnEveryBackend) {
  EXPECT_TRUE(rc::check([] {
    const Draw draw = Draw::shrinking();
    const Rig rig(any_gemm_case(draw), GetParam());
    Expectation expectation(rig);
    for (const Backend& backend : backends()) {
      const std::vector<Plan> plans = rig.plans(backend.name);
      if (plans.empty()) continue;
      const testing::AssertionResult result =
          expectation.met_under(&plans[draw.between(0, 9999) % plans.size()]);
      if (!result) RC_FAIL(result.message());
    }
  }));
}

TEST_P(Properties, QuantizingMovesAValueByHalfAStepAtMost) {
  EXPECT_TRUE(rc::check([] {
    const Draw draw = Draw::shrinking();
    const Format format = any_format(draw);
    const Dims shape{draw.between(1, 2), draw.between(1, 140), draw.between(1, 300)};
    const Tensor source(GetParam(), draw.one_of({DType::f32, DType::bf16, DType::f16}), shape,
                        any_layout(draw));
    source.fill(normal(draw.between(0, 999), std::ldexp(1.0F, draw.between(-10, 10))));
    const OwnedOperand out(GetParam(), format, shape, {any_layout(draw), any_layout(draw)});
    RC_ASSERT(quantize_guarded(source.view(), out.operand()));

    // Half a step, relative for normal values and absolute for subnormal ones.
    const std::map<DType, std::pair<float, float>> half_steps{{DType::f32, {0, 0}},
                                                              {DType::i8, {0, 0.5F}},
                                                              {DType::i4, {0, 0.5F}},
                                                              {DType::e2m1, {0.25F, 0.25F}},
                                                              {DType::bf16, {0x1p-8F, 0}},
                                                              {DType::f16, {0x1p-11F, 0x1p-25F}},
                                                              {DType::e4m3, {0x1p-4F, 0x1p-10F}},
                                                              {DType::e5m2, {0x1p-3F, 0x1p-17F}}};
    const auto [relative, absolute] = half_steps.at(format.element);
    const std::vector<float> before = source.values();
    const std::vector<float> after = out.values();
    const std::vector<double> scales = out.whole_scales();
    for (int64_t i = 0; i < std::ssize(before); ++i) {
      const auto scale =
          static_cast<float>(format.scaled ? scales[out.block_of(i / shape[2], i % shape[2])] : 1);
      // An offset is rounded too, and a small NVFP4 scale so coarsely that its block may clip.
      if (format.global && scale < *std::ranges::max_element(scales) * 0x1p-14) continue;
      const float slack = format.offset ? 0x1p-22F * std::abs(before[i]) : 0;
      const bool close = std::abs(after[i] - before[i]) <=
                         1.001F * std::max(relative * std::abs(before[i]), absolute * scale) + slack;
      if (!close) RC_FAIL("element " + std::to_string(i) + " in " + std::string(format.name()));
    }
  }));
}

LOWMM_ON_EVERY_DEVICE(Properties);

// A small view into `memory`, and each byte of each of its elements.
struct SmallView {
  explicit SmallView(const Buffer& memory) {
    const Draw draw = Draw::shrinking();
    const DType type = draw.one_of({DType::e4m3, DType::bf16, DType::f32, DType::i4});
    const int64_t size = core::element_bytes(type);
    const Dims shape{draw.between(1, 3), draw.between(1, 3), draw.between(1, 4)};
    Dims strides{draw.one_of({0, 1, 24, 32, 48}), draw.one_of({0, 3, 4, 8, 16}), draw.between(0, 2)};
    const int64_t start = draw.between(0, 12) * size;
    View view{memory.data() + start, type, shape, strides};
    if (type == DType::i4) {  // the same bytes, the last of each row perhaps half used
      strides[2] = 1;
      view.shape[2] = 2 * shape[2] - draw.between(0, 1);
      view.strides = {2 * strides[0], 2 * strides[1], 1};
    }
    argument = api::check_view(view, {"view"});
    for (int64_t i = 0; i < shape[0] * shape[1] * shape[2]; ++i) {
      const int64_t index = i / shape[2] / shape[1] * strides[0] + i / shape[2] % shape[1] * strides[1] +
                            i % shape[2] * strides[2];
      for (int64_t byte = 0; byte < size; ++byte) bytes.push_back(start + index * size + byte);
    }
  }

  api::Argument argument;
  std::vector<int64_t> bytes;
};

TEST(Overlap, IsNeverMissed) {
  const Buffer memory(kCpu, 1024, false);
  EXPECT_TRUE(rc::check([&] {
    for (int pair = 0; pair < 20; ++pair) {
      const SmallView x(memory);
      const SmallView y(memory);
      const std::set<int64_t> taken(x.bytes.begin(), x.bytes.end());
      const bool shared = std::ranges::any_of(y.bytes, [&](int64_t byte) { return taken.contains(byte); });
      RC_ASSERT(!shared || api::may_overlap(x.argument, y.argument));
      RC_ASSERT(taken.size() == x.bytes.size() || api::may_overlap_itself(x.argument));
    }
  }));
}

}  // namespace
}  // namespace lowmm::test
