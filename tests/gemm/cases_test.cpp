// The list of cases, on every back end, against the reference.
#include "gemm/cases.hpp"

#include <fmt/core.h>

#include <optional>
#include <set>

#include "gemm/expectation.hpp"
#include "plan/planner.hpp"
#include "support/random.hpp"
#include "support/skinny.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr size_t kSomePlans = 4;
constexpr size_t kAllPlans = SIZE_MAX;
constexpr size_t kQuickStride = 13;  // shares no factor with the lists' loops

// Only such cases count towards the skinny back end's share.
bool has_few_wide_tokens(const GemmCase& problem) {
  return problem.m <= 8 && problem.batch <= 1 && bit_width(Kernel::parse(problem.kernel).a.element) >= 8;
}

class Cases : public BackendTest {
 protected:
  void check(const std::vector<GemmCase>& cases, size_t most_plans, size_t least_one_in = 12) {
    const size_t stride = quick() && most_plans != kAllPlans ? kQuickStride : 1;
    size_t tried = 0;
    size_t taken = 0;
    for (size_t i = 0; i < cases.size() && !failed_enough(); i += stride) {
      if (is_skinny(GetParam()) && !has_few_wide_tokens(cases[i])) continue;
      ++tried;
      const Rig rig(cases[i], device());
      const std::vector<Plan> plans = chosen_plans(rig, most_plans);
      if (plans.empty()) continue;
      ++taken;
      check_plans(rig, plans);
    }
    // The skinny kernels take few formats, which a quick run's sample may miss.
    if (is_skinny(GetParam()) && quick()) return;
    // The Hopper kernels and the CPU's dot are each for some shapes only.
    EXPECT_GE(taken * least_one_in, tried)
        << GetParam().name << " took " << taken << " of " << tried << " cases";
  }

 private:
  // The best plan, then others in a random order. A quick run adds only kernels that it has not yet run.
  std::vector<Plan> chosen_plans(const Rig& rig, size_t most_plans) {
    std::vector<Plan> rest = rig.plans(GetParam().name);
    std::vector<Plan> chosen;
    for (int64_t next = 0; !rest.empty() && chosen.size() < most_plans;) {
      if (is_new_kernel(rig.problem(), rest[next]) || !quick() || chosen.empty())
        chosen.push_back(rest[next]);
      rest.erase(rest.begin() + next);
      if (!rest.empty()) next = random_.below(std::ssize(rest));
    }
    return chosen;
  }

  // A plan's first two words name its tile, and the element types and accumulation mode do the rest.
  bool is_new_kernel(const GemmCase& problem, const Plan& plan) {
    const std::string words = plan.describe();
    const Kernel kernel = Kernel::parse(problem.kernel);
    return seen_
        .insert(fmt::format("{} {} {} {} {}", words.substr(0, words.find(' ', words.find(' ') + 1)),
                            name(kernel.a.element), bit_width(kernel.w.element), kernel.w.block_k,
                            problem.fast_accum && kernel.a.scaled))
        .second;
  }

  static void check_plans(const Rig& rig, const std::vector<Plan>& plans) {
    const size_t promised = workspace_bytes(rig.gemm());
    EXPECT_LE(promised, size_t{32} << 20) << text(rig.problem());
    const std::string preferred = plan(rig.gemm(), {}, rig.context()).describe();
    Expectation expectation(rig);
    std::string report;
    size_t failures = 0;
    for (const Plan& each : plans) {
      ASSERT_LE(each.workspace_bytes(), promised) << text(rig.problem()) << " | " << each.describe();
      // The library's own choice also goes the way that users take, with no plan given.
      const testing::AssertionResult result =
          expectation.met_under(each.describe() == preferred ? nullptr : &each);
      if (!result && ++failures <= 3) report += fmt::format("\n  {}", result.message());
    }
    if (failures > 0) ADD_FAILURE() << failures << " of " << plans.size() << " plans fail:" << report;
  }

  Random random_{1};
  std::set<std::string> seen_;
};

TEST_P(Cases, Sizes) { check(size_cases(), kSomePlans); }
TEST_P(Cases, Formats) { check(format_cases(), kSomePlans); }
TEST_P(Cases, Epilogues) { check(epilogue_cases(), kSomePlans); }
TEST_P(Cases, Layouts) { check(layout_cases(), kSomePlans); }
TEST_P(Cases, Batches) { check(batch_cases(), kSomePlans); }
TEST_P(Cases, EveryPlan) { check(every_plan_cases(), kAllPlans); }
TEST_P(Cases, AlignedScales) { check(aligned_scale_cases(), device() == kCpu ? 1 : kAllPlans); }

TEST_P(Cases, TypedLoop) {
  check(typed_loop_cases(), GetParam().name == "portable" ? kAllPlans : 1);
  if (GetParam().name != "portable") return;
  for (const GemmCase& each : typed_loop_cases()) {
    if (each.kernel.starts_with("fp8")) continue;  // only from sm_89
    const Rig rig(each, device());
    EXPECT_NO_THROW(plan(rig.gemm(), "portable loop=typed", rig.context())) << text(each);
  }
}

TEST_P(Cases, ManyWaves) {
  if (quick()) GTEST_SKIP() << "too large for a quick run";
  check(many_wave_cases(), kSomePlans);
}

LOWMM_ON_BACKENDS(Cases, backends());

class NarrowCases : public Cases {};

TEST_P(NarrowCases, Formats) { check(narrow_format_cases(), 2, 30); }
TEST_P(NarrowCases, Sizes) { check(in_narrow_formats(size_cases()), kSomePlans); }
TEST_P(NarrowCases, Epilogues) { check(in_narrow_formats(epilogue_cases()), 2); }
TEST_P(NarrowCases, Layouts) { check(in_narrow_formats(layout_cases()), 2); }
TEST_P(NarrowCases, Batches) { check(in_narrow_formats(batch_cases()), 2); }

TEST_P(NarrowCases, EveryPlan) {
  std::vector<GemmCase> cases = in_narrow_formats(every_plan_cases());
  // These are for the Hopper kernels' large tiles, and would take most of the time.
  if (device() == kCpu) std::erase_if(cases, [](const GemmCase& each) { return each.m > 300; });
  check(cases, kAllPlans);
}

TEST_P(NarrowCases, EveryLoop) { check(narrow_loop_cases(), device() == kCpu ? 1 : 12); }
TEST_P(NarrowCases, FewFp4Tokens) { check(few_fp4_token_cases(), device() == kCpu ? 1 : kAllPlans); }

TEST_P(NarrowCases, GeneralRoute) { check(route_cases(), device() == kCpu ? 1 : 8, 30); }

// Other GPUs' general route, which Hopper takes only when forced.
TEST_P(GpuOnly, TheGeneralRouteLeadsToThePortableKernels) {
  int routed = 0;
  for (const GemmCase& problem : route_cases()) {
    const Rig rig(problem, kGpu);
    Expectation expectation(rig);
    std::set<std::string> seen;
    for (const char* words : {"a=bf16 w=keep", "a=bf16 w=pack", "w=bf16", "w=fp16", "w=fp16_rows",
                              "a=fp16_rows", "a=copy", "out=copy"}) {
      std::optional<Plan> forced;
      try {
        forced = plan(rig.gemm(), fmt::format("portable {}", words), rig.context());
      } catch (const Error&) {
        continue;  // the pair has no such route
      }
      if (!seen.insert(forced->describe()).second) continue;
      ++routed;
      ASSERT_TRUE(expectation.met_under(&*forced));
    }
  }
  EXPECT_GT(routed, 50);
}

// A quick run's sample of the cases above meets few of these.
TEST_P(GpuOnly, EachConversionForTheHopperKernels) {
  for (const char* kernel : {"mxfp8", "mxfp4", "fp8_row:mxfp4", "fp8_row:int4_g128", "fp32:int4_g128"}) {
    const Rig rig({.kernel = kernel,
                   .m = 150,
                   .n = 136,
                   .k = 256,
                   .out_type = DType::f32,
                   .fast_accum = true,
                   .packed = true,
                   .a = kAlignedRows},
                  kGpu);
    Expectation expectation(rig);
    std::set<planning::ConvertLaunch::Kind> seen;
    for (const Plan& each : plans(rig.gemm(), rig.context())) {
      const auto* launch = each.planned().schedule.find<planning::ConvertLaunch>();
      if (launch == nullptr || !seen.insert(launch->kind).second) continue;
      EXPECT_TRUE(expectation.met_under(&each));
    }
  }
}

// The first and the last of the plans that have the words, which differ in split-K.
int check_plans_with(std::string_view words, const GemmCase& problem) {
  const Rig rig(problem, kGpu);
  std::vector<Plan> all = plans(rig.gemm(), rig.context());
  std::erase_if(all, [&](const Plan& each) { return each.describe().find(words) == std::string::npos; });
  if (all.empty()) return 0;
  Expectation expectation(rig);
  for (const Plan* each : {&all.front(), &all.back()}) EXPECT_TRUE(expectation.met_under(each));
  return 1;
}

TEST_P(GpuOnly, TheThinKernelReadsAnyOperand) {
  for (const char* words : {"loop=thin swap_ab=0", "loop=thin swap_ab=1"}) {
    int taken = 0;
    for (const GemmCase& problem : route_cases()) taken += check_plans_with(words, problem);
    EXPECT_GT(taken, 50) << words;
  }
}

// 64 is the least K at which they may be split. FP32 results leave the output's rounding no share of the
// limit.
TEST_P(GpuOnly, SplitOperandsKeepTheAccuracyOfFp32Sums) {
  int taken = 0;
  Random random(5);
  for (GemmCase problem : route_cases()) {
    problem.k = random.pick({64, 67, 200});
    problem.out_type = DType::f32;
    taken += check_plans_with(" terms=", problem);
  }
  EXPECT_GT(taken, 10);
}

LOWMM_ON_BACKENDS(NarrowCases, backends());

}  // namespace
}  // namespace lowmm::test
