// The list of cases, and seeded random ones, on every back end against FP64.
#include "conv/cases.hpp"

#include <rapidcheck.h>

#include <algorithm>
#include <set>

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
  // `leaves_out` names the back ends that take none of the cases.
  static void check(const std::vector<ConvCase>& cases, const std::set<std::string_view>& leaves_out = {},
                    size_t most_plans = kMostPlans) {
    Random random(1);
    int taken = 0;
    for (size_t i = 0; i < cases.size() && !failed_enough(); i += quick() ? kQuickStride : 1) {
      const ConvRig rig(cases[i], device());
      std::vector<Conv3dPlan> plans = rig.plans(GetParam().name);
      if (device() == kCpu) {
        ASSERT_EQ(plans.size(), 1U) << text(rig.problem);
      }
      if (plans.empty()) continue;
      ++taken;
      const ConvExpectation expectation(rig);
      const std::string preferred = conv3d_plan(rig.conv(), {}, rig.context()).describe();
      for (size_t each = 0; each < std::min(plans.size(), most_plans); ++each) {
        if (each > 0)
          std::swap(plans[each], plans[each + random.below(static_cast<int64_t>(plans.size() - each))]);
        // The library's own choice also goes the way that users take, with no plan given.
        EXPECT_TRUE(expectation.met_under(plans[each].describe() == preferred ? nullptr : &plans[each]));
      }
    }
    EXPECT_TRUE(taken > 0 || quick() || leaves_out.contains(GetParam().name))
        << "it lists no plan for any case";
  }
};

TEST_P(ConvCases, Channels) { check(conv_channel_cases(), {"pointwise", "fp4"}); }
TEST_P(ConvCases, Windows) { check(conv_window_cases(), {"halo", "fp4"}); }
TEST_P(ConvCases, Layouts) { check(conv_layout_cases(), {"halo", "fp4"}); }
TEST_P(ConvCases, Epilogues) { check(conv_epilogue_cases(), {"halo", "pointwise", "fp4"}); }
TEST_P(ConvCases, Planes) { check(conv_planar_cases(), {"halo", "fp4"}); }
TEST_P(ConvCases, Fp4Blocks) { check(conv_fp4_cases(), {"halo", "pointwise"}); }
TEST_P(ConvCases, Fp4Patches) {
  check(conv_fp4_patch_cases(), {"implicit", "halo", "pointwise", "portable"});
}
TEST_P(ConvCases, Halos) { check(conv_halo_cases(), {"pointwise", "fp4"}, /*most_plans=*/24); }
TEST_P(ConvCases, ManyTiles) { check(conv_many_tile_cases(), {"pointwise", "fp4"}); }

LOWMM_ON_BACKENDS(ConvCases, conv3d_backends());

class ConvProperties : public DeviceTest {};

TEST_P(ConvProperties, AnyCaseMatchesUnderEveryBackEnd) {
  if (quick()) GTEST_SKIP() << "too slow for a quick run";
  EXPECT_TRUE(rc::check([] {
    const Draw draw = Draw::shrinking();
    const ConvRig rig(any_conv_case(draw), GetParam());
    const ConvExpectation expectation(rig);
    for (const Backend& backend : conv3d_backends()) {
      const std::vector<Conv3dPlan> plans = rig.plans(backend.name);
      if (plans.empty()) continue;
      const testing::AssertionResult result =
          expectation.met_under(&plans[draw.between(0, 999) % plans.size()]);
      if (!result) RC_FAIL(result.message());
    }
  }));
}

LOWMM_ON_EVERY_DEVICE(ConvProperties);

}  // namespace
}  // namespace lowmm::test
