// The list of cases, and seeded random ones, on every back end that takes them.
#include <algorithm>
#include <deque>
#include <set>

#include "gemm/expectation.hpp"
#include "grouped/rig.hpp"
#include "support/call.hpp"
#include "support/gpu.hpp"
#include "support/skinny.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

class GroupedCases : public DeviceTest {
 protected:
  // The library's own choice, and a few plans of each back end: the best, and others from all over the list.
  void check(const GroupedCase& problem, Random& random) {
    const GroupedRig rig(problem, GetParam());
    EXPECT_TRUE(rig.right_under(nullptr));
    for (const Backend& backend : backends()) {
      std::vector<GroupedPlan> plans = rig.plans(backend.name);
      if (!plans.empty()) used_.insert(backend.name);
      const int64_t count = std::min<int64_t>(std::ssize(plans), quick() ? 2 : 4);
      for (int64_t i = 0; i < count; ++i) {
        if (i > 0) std::swap(plans[i], plans[i + random.below(std::ssize(plans) - i)]);
        EXPECT_TRUE(rig.right_under(&plans[i]));
      }
    }
  }

  void check(const std::vector<GroupedCase>& cases) {
    Random random(2);
    for (const GroupedCase& problem : cases) {
      check(problem, random);
      if (failed_enough()) return;
    }
    for (const Backend& backend : backends()) {
      EXPECT_TRUE(used_.contains(backend.name) || is_skinny(backend) ||
                  !why_unavailable(backend, GetParam()).empty())
          << backend.name << " lists no plan for any case";
    }
  }

  static void check_list(const std::vector<GemmCase>& members) {
    std::deque<Rig> rigs;
    std::vector<Expectation> expectations;
    std::vector<Gemm> list;
    for (const GemmCase& member : members) {
      list.push_back(rigs.emplace_back(member, GetParam()).gemm());
      expectations.emplace_back(rigs.back());
    }
    const Context context = rigs.front().context();
    for (const GroupedPlan& plan : grouped_plans(list, context)) {
      EXPECT_LE(plan.workspace_bytes(), grouped_workspace_bytes(list));
      for (const Rig& rig : rigs) rig.reset_out();
      with_workspace(GetParam(), context, plan.workspace_bytes(),
                     [&](const Context& with) { grouped_gemm(list, with, &plan); });
      for (size_t i = 0; i < rigs.size(); ++i) {
        ASSERT_TRUE(expectations[i].met_by(rigs[i].out().image()))
            << "member " << i << ", " << text(members[i]) << " | " << plan.describe();
      }
    }
  }

 private:
  std::set<std::string_view> used_;
};

TEST_P(GroupedCases, Sizes) { check(grouped_size_cases()); }
TEST_P(GroupedCases, Formats) { check(grouped_format_cases()); }
TEST_P(GroupedCases, Options) { check(grouped_option_cases()); }

TEST_P(GroupedCases, IdsInAnyOrder) {
  for (const GroupedCase& problem : grouped_sort_cases()) {
    const GroupedRig rig(problem, GetParam());
    EXPECT_TRUE(rig.right_under(nullptr));
    int sorting = 0;
    for (const GroupedPlan& plan : grouped_plans(rig.gemm(), rig.context())) {
      if (plan.describe().find("sorts=1") == std::string::npos) continue;
      ++sorting;
      EXPECT_TRUE(rig.right_under(&plan));
    }
    EXPECT_TRUE(sorting > 0 || GetParam() == kCpu) << text(problem);
  }
}

TEST_P(GroupedCases, AnyLayoutFormatsAndSizes) {
  Random random(3);
  for (int draw = 0; draw < (quick() ? 10 : 150) && !failed_enough(); ++draw)
    check(any_grouped_case(random), random);
}

TEST_P(GroupedCases, AnyList) {
  Random random(4);
  for (int draw = 0; draw < (quick() ? 4 : 24) && !failed_enough(); ++draw) {
    // The first is longer than one launch can describe.
    std::vector<GemmCase> members(draw == 0 ? 80 : 1 + random.below(4));
    for (GemmCase& member : members) {
      const std::string kernel = members.front().kernel;
      member = any_gemm(random);
      if (&member != members.data()) member.kernel = kernel;
      member.batch = random.pick({0, 0, 0, 2});
      if (draw == 0) member.m %= 8;
      if (random.one_in(8)) member.k = 0;
    }
    check_list(members);
  }
}

TEST_P(GroupedCases, AListOfLargeAndSmallMembers) {
  for (const char* kernel : {"bf16", "fp8_row:int4_g32"}) {
    const GemmCase large{.kernel = kernel, .m = 20, .n = 136, .k = 2048, .packed = true};
    check_list(
        {large, {.kernel = kernel, .m = 3, .n = 9, .k = 40}, {.kernel = kernel, .m = 9, .n = 72, .k = 1603}});
    check_list({large});
  }
}

LOWMM_ON_EVERY_DEVICE(GroupedCases);

TEST_P(GpuOnly, GroupsOfAnyPairTakeTheThinKernelOrSplitOperands) {
  Random random(6);
  for (const char* words : {"loop=thin", "terms="}) {
    int taken = 0;
    for (int draw = 0; draw < (quick() ? 20 : 60) && !failed_enough(); ++draw) {
      GroupedCase problem = any_grouped_case(random);
      problem.sizes = {70, 0, 3, 300};
      problem.gemm.k += 64;
      const GroupedRig rig(problem, kGpu);
      std::vector<GroupedPlan> plans = grouped_plans(rig.gemm(), rig.context());
      std::erase_if(plans,
                    [&](const Plan& plan) { return plan.describe().find(words) == std::string::npos; });
      if (plans.empty()) continue;
      ++taken;
      EXPECT_TRUE(rig.right_under(&plans[random.below(std::ssize(plans))]));
    }
    EXPECT_GT(taken, 1) << words;
  }
}

TEST_P(GpuOnly, GroupsChangeBetweenReplays) {
  for (const Grouping grouping : kGroupings) {
    for (const char* kernel : {"bf16", "fp8_group:fp8_block"}) {
      const int64_t size = quick() || grouping != Grouping::stacked ? 256 : 4096;
      GroupedRig rig({grouping, {size, size}, {.kernel = kernel, .m = 24, .n = 64, .k = 128}}, kGpu);
      const Tensor workspace = raw_memory(kGpu, grouped_workspace_bytes(rig.gemm()));
      Context context = rig.context();
      context.workspace = workspace.span();
      const std::function<void()> replay = gpu::capture([&] { grouped_gemm(rig.gemm(), context); });
      for (const Integers& sizes : {Integers{size, size}, {1, 0}, {0, 0}, {3, size - 1}}) {
        rig.regroup(sizes);
        rig.reset_out();
        replay();
        EXPECT_TRUE(rig.out_is_right()) << kernel << ", grouping " << static_cast<int>(grouping) << ", sizes "
                                        << sizes[0] << " and " << sizes[1];
      }
    }
  }
}

TEST_P(GpuOnly, AGraphKeepsItsOwnCopyOfAList) {
  const Rig first({.m = 3, .n = 70, .k = 40}, kGpu);
  const Rig second({.m = 90, .n = 5, .k = 200}, kGpu);
  Expectation expectations[] = {Expectation(first), Expectation(second)};
  std::vector<Gemm> list{first.gemm(), second.gemm()};
  const Tensor workspace = raw_memory(kGpu, grouped_workspace_bytes(list));
  const std::function<void()> replay =
      gpu::capture([&] { grouped_gemm(list, {.stream = gpu::stream(), .workspace = workspace.span()}); });
  list.assign(2, {});
  workspace.poison();
  replay();
  EXPECT_TRUE(expectations[0].met_by(first.out().image()));
  EXPECT_TRUE(expectations[1].met_by(second.out().image()));
}

}  // namespace
}  // namespace lowmm::test
