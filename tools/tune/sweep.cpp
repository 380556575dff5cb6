// Matches the rows of records to the planner's schedules.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "core/packed_layout.hpp"
#include "errors.hpp"
#include "plan/general_route.hpp"
#include "plan/hopper_cost.hpp"
#include "plan/known_devices.hpp"
#include "plan/planner.hpp"
#include "tune/tune.hpp"

namespace lowmm::tune {
namespace {

using planning::CostSets;
using planning::GemmTraits;
using planning::kH100;

using Timings = std::map<std::string, std::vector<double>>;  // by the plan's text

// Moves the plans that the planner lists out of `timings`.
void add_plans(Problem& problem, Timings& timings) {
  const planning::Schedules schedules = planning::candidates({problem.traits, kH100});
  problem.choice_timed = timings.contains(describe(schedules.front()));
  for (const planning::Schedule& schedule : schedules) {
    const auto timing = timings.extract(describe(schedule));
    const auto* launch = schedule.find<planning::HopperLaunch>();
    if (!timing || launch == nullptr || planning::is_routed(schedule)) continue;
    const std::vector<double>& times = timing.mapped();
    TimedPlan plan{.text = timing.key(), .conversion = {}, .launch = *launch, .seen = problem.traits};
    if (launch->converted) plan.conversion = *schedule.find<planning::ConvertLaunch>();
    for (const planning::Route& route : hopper_routes(problem.traits)) {
      if (route.conversion == plan.conversion && route.upcasts == launch->upcasts) plan.seen = route.traits;
    }
    plan.us = std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
    plan.other_us = schedule.estimate_us - problem.estimate_us(plan, planning::kFittedCosts);
    problem.plans.push_back(std::move(plan));
  }
}

}  // namespace

GemmTraits benchmark_traits(const Kernel& kernel, const bench::Shape& shape, bool fast_accum) {
  const bool aligned = core::bytes_of(kernel.a.element, shape.k) % 16 == 0 || shape.m == 1;
  const DType out = kernel.a.scaled ? DType::bf16 : kernel.a.element;
  GemmTraits traits{.m = shape.m,
                    .n = shape.n,
                    .k = shape.k,
                    .a = {.format = kernel.a, .aligned = aligned, .tma = aligned},
                    .w = {.format = kernel.w, .packed = true, .aligned = true, .tma = true, .constant = true},
                    .out_type = out,
                    .tma_store = bit_width(out) == 16 && shape.n % 8 == 0,
                    .fast_accum = fast_accum,
                    .math = kernel.math};
  if (core::is_4bit(kernel.w.element)) {
    traits.w.atom_bytes =
        core::AtomLayout::of(kernel.w, shape.n, shape.k, kernel.w.scale_type(DType::bf16), DType::bf16)
            .atom_bytes();
  }
  return traits;
}

double Problem::estimate_us(const TimedPlan& plan, const CostSets& costs) const {
  double us = plan.other_us + planning::estimate_us(plan.launch, plan.seen, kH100,
                                                    costs[cost_set_of(plan.launch, plan.seen)]);
  if (plan.conversion) {
    us += planning::estimate_us(*plan.conversion, plan.launch, traits, kH100,
                                costs[cost_set_of(plan.launch, traits)]);
  }
  return us;
}

double Problem::best_us() const { return std::ranges::min_element(plans, {}, &TimedPlan::us)->us; }

Sweep sweep_of(const std::vector<bench::StoredRun>& runs) {
  std::map<std::tuple<std::string, std::string, bool>, Timings> timed;
  for (const bench::StoredRun& run : runs) {
    if (run.fact("device").find("H100") == std::string::npos ||
        run.fact("sms") != std::to_string(kH100.processors) || run.fact("cache") != "cold" ||
        run.fact("timing") != "graph") {
      throw bench::BadInput(run.file + " is not a run on an H100 SXM with the default timing method");
    }
    for (const bench::StoredRow& row : run.rows) {
      const bool fast_accum = row.settings == std::vector<std::string>{"fast_accum"};
      const bool one_gemm =
          row.op == "gemm" && row.shape.find_first_not_of("0123456789x") == std::string::npos;
      if (one_gemm && row.provider == "lowmm" && row.us && (fast_accum || row.settings.empty()))
        timed[{row.kernel, row.shape, fast_accum}][row.plan].push_back(*row.us);
    }
  }
  Sweep sweep;
  for (auto& [key, timings] : timed) {
    const auto& [kernel, label, fast_accum] = key;
    const bench::Shape shape = bench::gemm_shapes({.sets = {label}}, Device::cuda).front();
    Problem problem{label,
                    kernel + (fast_accum ? " fast_accum" : ""),
                    benchmark_traits(Kernel::parse(kernel), shape, fast_accum),
                    {}};
    add_plans(problem, timings);
    sweep.unknown_plans += std::ssize(timings);
    if (problem.plans.size() > 1) sweep.problems.push_back(std::move(problem));
  }
  if (sweep.problems.empty())
    throw bench::BadInput("no GEMM has the times of two Hopper plans; run the benchmark with --plan all:N");
  return sweep;
}

}  // namespace lowmm::tune
