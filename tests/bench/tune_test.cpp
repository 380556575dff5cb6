// The planner's tuner, on made-up sweeps: their times are the cost model's own, under other constants.
#include "tune/tune.hpp"

#include <fstream>
#include <iterator>
#include <set>

#include "errors.hpp"
#include "plan/hopper_fitted_costs.hpp"
#include "plan/known_devices.hpp"
#include "plan/planner.hpp"
#include "support.hpp"

namespace lowmm::tune {
namespace {

using Json = nlohmann::json;
using planning::CostSets;
using planning::kFittedCosts;

// The planner's first plans for each shape, which take as long as it expects.
Json record_of(const std::vector<bench::Shape>& shapes, const std::string& kernel, size_t most) {
  Json rows = Json::array();
  for (const bench::Shape& shape : shapes) {
    auto schedules =
        planning::candidates({benchmark_traits(Kernel::parse(kernel), shape, false), planning::kH100});
    schedules.resize(std::min(schedules.size() - 1, most));
    for (const planning::Schedule& schedule : schedules) {
      rows.push_back({{"op", "gemm"},
                      {"shape", shape.label()},
                      {"provider", "lowmm"},
                      {"kernel", kernel},
                      {"role", "ours"},
                      {"plan", describe(schedule)},
                      {"status", "ok"},
                      {"us", schedule.estimate_us}});
    }
  }
  return {{"schema", 1},
          {"environment",
           {{"device", "NVIDIA H100 80GB HBM3"}, {"sms", 132}, {"cache", "cold"}, {"timing", "graph"}}},
          {"results", rows}};
}

Sweep read(const Json& record) { return sweep_of({bench::read_run(record.dump(), "run.json")}); }

double mean_regret(const Sweep& sweep, const Chooser& choose) {
  double sum = 0;
  for (const Problem& problem : sweep.problems) sum += regret(problem, choose);
  return sum / static_cast<double>(sweep.problems.size());
}

TEST(Tune, DrawsDistinctShapesThatFavourFewTokens) {
  const std::vector<bench::Shape> shapes = draw_shapes(200, 1);
  EXPECT_EQ(shapes, draw_shapes(200, 1));
  EXPECT_NE(shapes, draw_shapes(200, 2));
  EXPECT_EQ(std::set(shapes.begin(), shapes.end()).size(), 200U);
  for (const bench::Shape& shape : shapes) {
    EXPECT_TRUE(shape.m >= 1 && shape.m <= 8192) << shape.label();
    for (const int64_t dim : {shape.n, shape.k})
      EXPECT_TRUE(dim % 64 == 0 && dim >= 512 && dim <= 32768) << shape.label();
  }
  EXPECT_GT(std::ranges::count_if(shapes, [](const bench::Shape& shape) { return shape.m < 512; }), 120);
}

TEST(Tune, ModelsAllOfAnEstimateButTheConditionalLaunches) {
  for (const TunedKernel& tuned : tuned_kernels()) {
    const Sweep sweep = read(record_of({{16, 4096, 4096}, {1000, 2048, 1024}}, tuned.kernel.name(), 1000));
    EXPECT_EQ(sweep.unknown_plans, 0);
    EXPECT_EQ(mean_regret(sweep, by_costs(kFittedCosts)), 0);
    for (const Problem& problem : sweep.problems) {
      EXPECT_TRUE(problem.choice_timed);
      for (const TimedPlan& plan : problem.plans)
        ASSERT_EQ(plan.other_us > 1e-9 || plan.other_us < -1e-9,
                  plan.text.ends_with("=rowwise") || plan.text.ends_with("=rowwise_w") ||
                      (problem.kernel == "mxfp8" && plan.text.ends_with("=upcast")))
            << problem.kernel << " " << plan.text;
    }
  }
}

TEST(Tune, ScoresTheChoiceAgainstTheBestTimedPlan) {
  Json record = record_of({{16, 4096, 4096}}, "bf16", 4);
  for (Json& row : record["results"]) row["us"] = 11;
  record["results"][2]["us"] = 10;
  record["results"][3]["plan"] = "tiled tile=1x1";
  const Sweep sweep = read(record);
  EXPECT_EQ(sweep.unknown_plans, 1);
  EXPECT_NEAR(mean_regret(sweep, by_planner()), 0.1, 1e-9);
  EXPECT_NE(score_table(sweep, by_planner()).find("16x4096x4096 bf16: 10.0%"), std::string::npos);
  record["results"].erase(0);
  EXPECT_FALSE(read(record).problems.front().choice_timed);
}

TEST(Tune, ListsTheKernelsThatNeverLead) {
  Sweep sweep = read(record_of({{16, 4096, 4096}}, "bf16", 1000));
  std::vector<TimedPlan>& plans = sweep.problems.front().plans;
  for (TimedPlan& plan : plans) plan.us = 10;
  plans.back().us = 9;
  const std::string text = idle_kernels(sweep);
  for (const TimedPlan& plan : plans) {
    EXPECT_EQ(text.find("row " + std::to_string(plan.launch.kernel - planning::hopper_kernels().data()) +
                        ":") == std::string::npos,
              plan.launch.kernel == plans.back().launch.kernel)
        << text;
  }
}

TEST(Tune, FindsTheWorstShapesAndTheSteepestSteps) {
  Json record = {{"schema", 1}, {"environment", Json::object()}, {"results", Json::array()}};
  const auto add = [&](int m, int n, double us, const Json& more) {
    Json row = {{"op", "gemm"},   {"shape", bench::Shape{m, n, 64}.label()},
                {"b", 1},         {"m", m},
                {"n", n},         {"k", 64},
                {"role", "ours"}, {"provider", "lowmm"},
                {"status", "ok"}, {"kernel", "bf16"},
                {"us", us}};
    row.update(more);
    record["results"].push_back(row);
  };
  const auto text = [&] { return outliers(bench::read_run(record.dump(), "run.json")); };
  add(8, 32, 10, Json::object());
  EXPECT_THROW(text(), bench::BadInput);
  add(9, 32, 15, {{"speedup_over_peer", 0.5}, {"speedup_over_baseline", 3}});
  add(10, 32, 15, {{"speedup_over_peer", 8}});
  add(12, 32, 90, {{"speedup_over_baseline", 1.25}});
  add(11, 48, 90, Json::object());
  add(11, 32, 90, {{"forced_plan", true}, {"speedup_over_peer", 0.1}});
  add(11, 32, 90, {{"provider", "cublas"}, {"role", "peer"}});
  add(13, 32, 90, {{"status", "wrong"}});
  EXPECT_EQ(text(), R"(bf16
  2.000x the peer's speed on 2 shapes; the least:
    0.500x  9x32x64
    8.000x  10x32x64
  1.250x the baseline's speed on 1 shapes; the least:
    1.250x  12x32x64
  of 2 steps of one token, the steepest end at:
    1.500x  9x32x64
    1.000x  10x32x64
bf16 has no time at 13x32x64: wrong
)");
}

TEST(Tune, AFitHoldsOnAFreshDraw) {
  CostSets truth = kFittedCosts;
  for (const planning::CostSet set : {planning::kDirectCosts, planning::kFewTokensCosts}) {
    truth[set].split_us *= 12;
    truth[set].shares.front() += 0.2;
  }
  const auto timed = [&](uint64_t seed) {
    Sweep sweep = read(record_of(draw_shapes(80, seed), "bf16", 20));
    for (Problem& problem : sweep.problems) {
      for (TimedPlan& plan : problem.plans) plan.us = problem.estimate_us(plan, truth);
    }
    return sweep;
  };
  const CostSets fitted = fit(timed(1), kFittedCosts, 4000);
  const Sweep fresh = timed(2);
  EXPECT_GT(mean_regret(fresh, by_costs(kFittedCosts)), 0.02);
  EXPECT_LT(mean_regret(fresh, by_costs(fitted)), 0.01);
  EXPECT_EQ(fitted[planning::kDirectCosts].int4_us, kFittedCosts[planning::kDirectCosts].int4_us);
  EXPECT_EQ(fitted[planning::kDequantCosts].split_us, kFittedCosts[planning::kDequantCosts].split_us);
}

TEST(Tune, PrintsTheHeaderThatIsInUse) {
  std::ifstream file(LOWMM_TEST_DATA "/../../../src/plan/hopper_fitted_costs.hpp");
  EXPECT_EQ(header_for(kFittedCosts), std::string(std::istreambuf_iterator<char>(file), {}));
}

TEST(Tune, RefusesARunThatIsNoSweepOnAnH100) {
  EXPECT_THROW(read(record_of({{16, 4096, 4096}}, "bf16", 1)), bench::BadInput);
  Json record = record_of({{16, 4096, 4096}}, "bf16", 4);
  record["environment"]["sms"] = 114;
  EXPECT_THROW(read(record), bench::BadInput);
}

}  // namespace
}  // namespace lowmm::tune
