// The list of cases, and seeded random ones, on every back end against FP64.
#include "conv/cases.hpp"

#include <rapidcheck.h>

#include <algorithm>

#include "conv/expectation.hpp"
#include "support/random.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr size_t kMostPlans = 8;
constexpr size_t kQuickStride = 5;  // shares no factor with the number of kernels

class ConvCases : public BackendTest {
 protected:
  // The best plan, and others from all over the list.
  static void check(const std::vector<ConvCase>& cases) {
    Random random(1);
    for (size_t i = 0; i < cases.size() && !failed_enough(); i += quick() ? kQuickStride : 1) {
      const ConvRig rig(cases[i], device());
      std::vector<Conv3dPlan> plans = rig.plans(GetParam().name);
      if (device() == kCpu) {
        ASSERT_EQ(plans.size(), 1U) << text(rig.problem);
      }
      if (plans.empty()) continue;
      const ConvExpectation expectation(rig);
      const std::string preferred = conv3d_plan(rig.conv(), {}, rig.context()).describe();
      for (size_t each = 0; each < std::min(plans.size(), kMostPlans); ++each) {
        if (each > 0)
          std::swap(plans[each], plans[each + random.below(static_cast<int64_t>(plans.size() - each))]);
        // The library's own choice also goes the way that users take, with no plan given.
        EXPECT_TRUE(expectation.met_under(plans[each].describe() == preferred ? nullptr : &plans[each]));
      }
    }
  }
};

TEST_P(ConvCases, Channels) { check(conv_channel_cases()); }
TEST_P(ConvCases, Windows) { check(conv_window_cases()); }
TEST_P(ConvCases, Layouts) { check(conv_layout_cases()); }
TEST_P(ConvCases, Epilogues) { check(conv_epilogue_cases()); }
TEST_P(ConvCases, Fp4Blocks) { check(conv_fp4_cases()); }
TEST_P(ConvCases, ManyTiles) { check(conv_many_tile_cases()); }

LOWMM_ON_BACKENDS(ConvCases, conv3d_backends());

// Both shrink towards the first value.
int between(int low, int high) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1)); }

template <class T>
T one_of(std::initializer_list<T> choices) {
  return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
}

bool flag() { return between(0, 1) == 1; }

VolumeLayout any_layout(bool written) {
  VolumeLayout layout{.channels_last = flag()};
  if (between(0, 3) < 3) return layout;
  layout.offset = between(0, 3);
  layout.pad = written && !layout.channels_last ? 0 : one_of({0, 1, 16});
  layout.outer_pad = one_of({0, 3, 16});
  return layout;
}

ConvCase any_case() {
  ConvCase c{.kernel = std::string(conv3d_kernels()[between(0, std::ssize(conv3d_kernels()) - 1)].name),
             .batch = between(1, 3),
             .channels = flag() ? between(1, 40) : one_of({16, 32, 64, 96}),
             .filters = between(1, 40),
             .fp4_block_size = 16 << between(0, 4),
             .out_type = one_of({DType::f32, DType::bf16, DType::f16}),
             .bias_type = one_of({DType::none, DType::f32, DType::bf16, DType::f16}),
             .accumulate = flag(),
             .fast_accum = flag(),
             .packed = one_of({Packed::no, Packed::for_this, Packed::for_the_other}),
             .cap = one_of({0, 0, 1, 4}),
             .x = any_layout(false),
             .filter = any_layout(false),
             .out = any_layout(true)};
  for (size_t axis = 0; axis < 3; ++axis) {
    c.window[axis] = between(1, 4);
    c.stride[axis] = one_of({1, 1, 2, 3});
    c.dilation[axis] = one_of({1, 1, 2, 3});
    c.pad_before[axis] = between(0, 2);
    c.pad_after[axis] = between(0, 2);
    const int span = c.dilation[axis] * (c.window[axis] - 1) + 1;
    c.input[axis] =
        std::max(span - c.pad_before[axis] - c.pad_after[axis], 1) + between(0, axis == 2 ? 12 : 4);
  }
  return c;
}

class ConvProperties : public DeviceTest {};

TEST_P(ConvProperties, AnyCaseMatchesUnderEveryBackEnd) {
  if (quick()) GTEST_SKIP() << "too slow for a quick run";
  EXPECT_TRUE(rc::check([] {
    const ConvRig rig(any_case(), GetParam());
    const ConvExpectation expectation(rig);
    for (const Backend& backend : conv3d_backends()) {
      const std::vector<Conv3dPlan> plans = rig.plans(backend.name);
      if (plans.empty()) continue;
      const testing::AssertionResult result = expectation.met_under(&plans[between(0, 999) % plans.size()]);
      if (!result) RC_FAIL(result.message());
    }
  }));
}

LOWMM_ON_EVERY_DEVICE(ConvProperties);

}  // namespace
}  // namespace lowmm::test
