#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <string_view>

#include "errors.hpp"
#include "plan/hopper_fitted_costs.hpp"
#include "tune/tune.hpp"

namespace lowmm::tune {
namespace {

constexpr int kSteps = 10000;
constexpr int64_t kMostShapes = 100000;
constexpr std::string_view kUsage =
    R"(usage: lowmm_tune shapes COUNT SEED    prints a shape list for `lowmm bench gemm --shapes`
       lowmm_tune score RUN.json...    how far this build's planner is behind the best of the timed plans
       lowmm_tune outliers RUN.json... the worst shapes beside the vendor, and the steepest steps in M
       lowmm_tune fit RUN.json...      prints a new src/plan/hopper_fitted_costs.hpp)";

Sweep open_sweep(std::span<char* const> files) {
  std::vector<bench::StoredRun> runs;
  for (const char* file : files) runs.push_back(bench::open_run(file));
  Sweep sweep = sweep_of(runs);
  if (sweep.unknown_plans > 0)
    fmt::print(stderr, "{} timed plans are left out: this planner does not list them\n", sweep.unknown_plans);
  if (const auto count = std::ranges::count(sweep.problems, false, &Problem::choice_timed); count > 0)
    fmt::print(stderr, "in {} problems this planner's choice was not timed, so its next one counts\n", count);
  return sweep;
}

void run(std::span<char* const> words) {
  const std::string_view command = words.size() < 2 ? "" : words[0];
  if (command == "shapes" && words.size() == 3) {
    const int64_t count = bench::parse_size(words[1], "COUNT");
    if (count > kMostShapes) throw bench::BadInput(fmt::format("COUNT may be at most {}", kMostShapes));
    const auto shapes = draw_shapes(static_cast<int>(count), bench::parse_size(words[2], "SEED", 0));
    fmt::print("M,N,K\n");
    for (const bench::Shape& shape : shapes) fmt::print("{},{},{}\n", shape.m, shape.n, shape.k);
  } else if (command == "score") {
    const Sweep sweep = open_sweep(words.subspan(1));
    fmt::print("{}{}", score_table(sweep, by_planner()), idle_kernels(sweep));
  } else if (command == "outliers") {
    for (const char* file : words.subspan(1)) fmt::print("{}\n{}\n", file, outliers(bench::open_run(file)));
  } else if (command == "fit") {
    const Sweep sweep = open_sweep(words.subspan(1));
    const planning::CostSets fitted = fit(sweep, planning::kFittedCosts, kSteps);
    fmt::print(stderr, "{}", score_table(sweep, by_costs(fitted)));
    fmt::print("{}", header_for(fitted));
  } else {
    throw bench::BadInput(std::string(kUsage));
  }
}

}  // namespace
}  // namespace lowmm::tune

int main(int argc, char** argv) {
  try {
    lowmm::tune::run({argv + 1, argv + argc});
    return lowmm::bench::kDone;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return lowmm::bench::kBadInput;
  }
}
