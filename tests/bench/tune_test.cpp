// The planner's tuner, and the shipped constants against a sweep that they were not fitted to.
#include <fstream>
#include <iterator>
#include <set>

#include "errors.hpp"
#include "plan/known_devices.hpp"
#include "support.hpp"
#include "tune/alternatives.hpp"
#include "tune/fit.hpp"
#include "tune/measure.hpp"
#include "tune/score.hpp"
#include "tune/workload.hpp"

namespace lowmm::tune {
namespace {

using planning::Costs;
using planning::kCosts;
using planning::kH100;

std::string source_file(const std::string& path) {
  std::ifstream file(LOWMM_TEST_DATA "/../../../" + path);
  return {std::istreambuf_iterator<char>(file), {}};
}

Case case_of(const std::string& text) { return parse_cases(text, "cases").front(); }

// The planner's first plans for each part, which take as long as it expects.
SweepFile made_up(const std::vector<Case>& cases, size_t most) {
  SweepFile sweep{kH100, {}};
  for (const Case& one : cases) {
    for (int part = 0; part < one.parts(); ++part) {
      TimedPart& timed = sweep.parts.emplace_back(TimedPart{one, part, {}});
      for (const Alternative& each : alternatives(Workload(one, part, kH100).request(), part)) {
        if (timed.timings.size() < most)
          timed.timings.push_back(
              {each.key, each.schedule.estimate_us, each.schedule.overhead.new_kernels == 0});
      }
    }
  }
  return sweep;
}

TEST(Tune, TheShippedConstantsHoldOnASweepThatTheyWereNotFittedTo) {
#ifndef LOWMM_BENCH_CUDA
  GTEST_SKIP() << "planning a layer for a GPU needs a build with CUDA";
#endif
  const SweepFile sweep = parse_sweep(source_file("tools/tune/sweeps/held_out/h200.txt"), "h200.txt");
  const std::vector<Problem> problems = problems_of(sweep);
  const Score score = score_of(problems);
  EXPECT_GT(score.cases.count, 150);
  EXPECT_GT(std::ranges::count(problems, true, &Problem::choice_timed),
            0.9 * static_cast<double>(sweep.parts.size()));
  EXPECT_LT(score.cases.mean, 0.05) << score_table(problems);
  EXPECT_LT(score.cases.over_a_fifth, score.cases.count / 20) << score_table(problems);
}

TEST(Tune, DrawsTheSameCasesFromASeedAndReadsThemBack) {
  const std::vector<Case> cases = draw_cases(100, 1);
  EXPECT_NE(cases, draw_cases(100, 2));
  EXPECT_TRUE(std::ranges::equal(draw_cases(10, 1), std::span(cases).first(10)));
  std::string text;
  std::set<Case::Kind> kinds;
  for (const Case& one : cases) {
    text += one.text() + "\r\n\n";
    kinds.insert(one.kind);
  }
  EXPECT_EQ(parse_cases(text, "cases"), cases);
  EXPECT_EQ(kinds, (std::set{Case::layer, Case::gemms, Case::moe, Case::grouped}));
  for (const Case& one : draw_cases(5, 1, Case::kind_named("chain"))) EXPECT_EQ(one.kind, Case::chain);
}

TEST(Tune, ReadsTheSweepThatItWritesAndNamesABadLine) {
  const TimedPart part{
      case_of("moe fp8_row 0 64 8 2 1024 512 1"), 1, {{0xAB, 1.5, true}, {0x1E5, 20, false}}};
  const std::string head = line_for(kH100, "NVIDIA H100");
  const SweepFile sweep = parse_sweep(head + line_for(part), "sweep");
  EXPECT_EQ(sweep.device, kH100);
  EXPECT_EQ(line_for(sweep.parts.at(0)), "moe fp8_row 0 64 8 2 1024 512 1 1 ab* 1.5 1e5 20\n");
  for (const char* line : {"moe fp8_row 0 64 8 2 1024 512 1 2 ab 1", "moe fp8_row 0 64 8 2 1024 512 1 1 ab",
                           "moe fp8_row 0 64 8 2 1024 512 1 1 ab 0", "moe fp9 0 64 8 2 1024 512 1 1 ab 1",
                           "conv bf16 0 64 8 2 1024 512 1 1 ab 1", "gemms bf16 0 0 64 64 64 64 0 0 ab 1"}) {
    try {
      parse_sweep(head + line, "sweep");
      ADD_FAILURE() << line;
    } catch (const bench::BadInput& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("sweep, line 2: ")) << error.what();
    }
  }
  EXPECT_THROW(parse_sweep("", "sweep"), bench::BadInput);
  EXPECT_THROW(parse_sweep(line_for(part), "sweep"), bench::BadInput);
}

// Otherwise the fit would tune another model than the planner's.
TEST(Tune, EstimatesEachPlanAsThePlannerDoes) {
#ifndef LOWMM_BENCH_CUDA
  GTEST_SKIP() << "planning a layer for a GPU needs a build with CUDA";
#endif
  const std::vector<Case> cases = parse_cases(R"(layer fp8_row 0 24 1024 2048 1536 1024 0
      layer bf16:int4_g128 0 700 1024 2048 1536 1024 0
      gemms mxfp4 0 1500 2048 1024 512 4096 0
      gemms mxfp8 1 2000 2048 1024 512 4096 0
      grouped fp8_group:fp8_block 0 600 10 1 1024 1280 0)",
                                              "cases");
  const std::vector<Problem> problems = problems_of(made_up(cases, 1000));
  ASSERT_EQ(problems.size(), 13U);
  for (const Problem& problem : problems) {
    EXPECT_TRUE(problem.choice_timed);
    for (const TimedPlan& plan : problem.plans)
      ASSERT_NEAR(problem.estimate_us(plan, kCosts), plan.us, 1e-9) << problem.one.text() << " " << plan.text;
  }
}

TEST(Tune, ScoresTheChoiceAgainstTheFastestTimedPlan) {
  SweepFile sweep = made_up({case_of("gemms bf16 0 16 4096 4096 2048 2048 0")}, 4);
  for (TimedPart& part : sweep.parts) {
    for (Timing& timing : part.timings) timing.us = part.part == 0 ? 13 : 20;
  }
  sweep.parts[0].timings[2].us = 10;
  sweep.parts[0].timings[3] = {.key = 0, .us = 1};  // of another planner
  const Score score = score_of(problems_of(sweep));
  EXPECT_NEAR(score.cases.mean, 0.1, 1e-9);
  EXPECT_NEAR(score.gemms.mean, 0.15, 1e-9);
  EXPECT_NEAR(score.gemms.worst, 0.3, 1e-9);
  EXPECT_EQ(score.gemms.over_a_fifth, 1);
  EXPECT_NE(score_table(problems_of(sweep)).find("30% in part 0 of gemms bf16"), std::string::npos);
  sweep.parts[0].timings.erase(sweep.parts[0].timings.begin());
  EXPECT_FALSE(problems_of(sweep).front().choice_timed);
}

TEST(Tune, ListsTheKernelsThatNeverLead) {
  std::vector<Problem> problems = problems_of(made_up({case_of("gemms bf16 0 16 4096 4096 64 64 0")}, 1000));
  problems.resize(1);
  std::vector<TimedPlan>& plans = problems.front().plans;
  for (TimedPlan& plan : plans) plan.us = 10;
  plans.back().us = 9;
  const std::string text = idle_kernels(problems);
  const auto row_of = [](const TimedPlan& plan) {
    return plan.launch ? plan.launch->kernel - planning::hopper_kernels().data() : -1;
  };
  for (const TimedPlan& plan : plans) {
    const bool listed = text.find("row " + std::to_string(row_of(plan)) + ",") != std::string::npos;
    EXPECT_EQ(listed, row_of(plan) != row_of(plans.back())) << text;
  }
}

TEST(Tune, AFitFindsTheCostsOfAnotherGpu) {
  Costs truth = kCosts;
  truth.reduce_cycles_per_partial *= 6;
  truth.lap_cycles /= 3;
  const auto timed = [&](uint64_t seed) {
    std::vector<Case> cases = draw_cases(120, seed);
    std::erase_if(cases, [](const Case& one) { return one.kind != Case::gemms || one.tokens > 200; });
    std::vector<Problem> problems = problems_of(made_up(cases, 12));
    for (Problem& problem : problems) {
      std::erase_if(problem.plans, [](const TimedPlan& plan) { return !plan.launch; });
      for (TimedPlan& plan : problem.plans) plan.us = problem.estimate_us(plan, truth);
    }
    std::erase_if(problems, [](const Problem& problem) { return problem.plans.empty(); });
    return problems;
  };
  const auto regret_under = [fresh = timed(2)](const Costs& costs) {
    std::vector<Problem> problems = fresh;
    for (Problem& problem : problems)
      std::ranges::sort(problem.plans, {},
                        [&](const TimedPlan& plan) { return problem.estimate_us(plan, costs); });
    return score_of(problems).gemms.mean;
  };
  const Costs fitted = fit(timed(1), kCosts, 15);
  EXPECT_GT(regret_under(kCosts), 0.05);
  EXPECT_LT(regret_under(fitted), 0.015);
  EXPECT_NEAR(fitted.gather_cycles_per_row / kCosts.gather_cycles_per_row, 1, 1e-3);  // which no GEMM tells
}

TEST(Tune, RewritesOnlyTheValuesOfTheHeader) {
  const std::string header = source_file("src/plan/costs.hpp");
  EXPECT_EQ(with_values(header, kCosts), header);
  Costs other = kCosts;
  other.lap_cycles = 123456;
  EXPECT_NE(with_values(header, other).find("\n  double lap_cycles = 123000;  // "), std::string::npos);
  EXPECT_THROW(with_values(source_file("src/plan/overhead.hpp"), kCosts), bench::BadInput);
}

TEST(Tune, TimesEachKindOfCaseOnAnyDevice) {
  const std::unique_ptr<bench::Machine> machine = bench::open_cpu(1);
  for (const char* text :
       {"layer fp8_row 0 2 128 128 128 128 0", "gemms bf16:int4_g128 0 2 64 128 64 128 0",
        "moe bf16 0 2 4 2 128 128 1", "grouped bf16 0 8 4 1 128 128 0", "chain bf16 0 2 1 1 128 128 0"}) {
    const TimedPart part = measure(case_of(text), 0, *machine, {});
    EXPECT_FALSE(part.timings.empty()) << text;
  }
}

}  // namespace
}  // namespace lowmm::tune
