// How good the planner's choices are, and which kernels it could do without.
#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <utility>

#include "tune/tune.hpp"

namespace lowmm::tune {
namespace {

constexpr size_t kWorstShown = 10;
constexpr double kLeastLead = 1.01;

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

// How many times as long the best plan of any other kernel takes.
double lead_of(const planning::HopperKernel* kernel, const Problem& problem) {
  double others = std::numeric_limits<double>::infinity();
  for (const TimedPlan& plan : problem.plans) {
    if (plan.launch.kernel != kernel) others = std::min(others, plan.us);
  }
  return others / problem.best_us();
}

}  // namespace

Chooser by_costs(const planning::CostSets& costs) {
  return [costs](const Problem& problem) -> const TimedPlan& {
    return *std::ranges::min_element(problem.plans, {},
                                     [&](const TimedPlan& plan) { return problem.estimate_us(plan, costs); });
  };
}

Chooser by_planner() {
  return [](const Problem& problem) -> const TimedPlan& { return problem.plans.front(); };
}

double regret(const Problem& problem, const Chooser& choose) {
  return choose(problem).us / problem.best_us() - 1;
}

std::string score_table(const Sweep& sweep, const Chooser& choose) {
  std::map<std::string, std::vector<double>> by_kernel;
  std::vector<std::pair<double, const Problem*>> worst;
  for (const Problem& problem : sweep.problems) {
    worst.emplace_back(regret(problem, choose), &problem);
    for (const std::string& name : {problem.kernel, std::string("all")})
      by_kernel[name].push_back(worst.back().first);
  }
  std::string text =
      fmt::format("{:<32}{:>9}{:>8}{:>8}\n", "behind the best plan", "problems", "mean", "worst");
  for (const auto& [name, regrets] : by_kernel) {
    text += fmt::format("{:<32}{:>9}{:>7.1f}%{:>7.1f}%\n", name, regrets.size(), 100 * mean(regrets),
                        100 * std::ranges::max(regrets));
  }
  std::ranges::stable_sort(worst, std::greater(), &std::pair<double, const Problem*>::first);
  for (const auto& [behind, problem] : std::span(worst).first(std::min(worst.size(), kWorstShown))) {
    if (behind == 0) break;
    text += fmt::format("\n{} {}: {:.1f}%\n  chosen: {}\n  best:   {}\n", problem->label, problem->kernel,
                        100 * behind, choose(*problem).text,
                        std::ranges::min_element(problem->plans, {}, &TimedPlan::us)->text);
  }
  return text;
}

std::string idle_kernels(const Sweep& sweep) {
  std::map<const planning::HopperKernel*, double> leads;
  for (const Problem& problem : sweep.problems) {
    for (const TimedPlan& plan : problem.plans)
      leads[plan.launch.kernel] = std::max(leads[plan.launch.kernel], lead_of(plan.launch.kernel, problem));
  }
  std::string text;
  for (const auto& [kernel, lead] : leads) {
    if (lead >= kLeastLead) continue;
    text += fmt::format("  row {}: tile={}x{}\n", kernel - planning::hopper_kernels().data(), kernel->block_m,
                        kernel->block_n);
  }
  return text.empty()
             ? text
             : "\nKernels that were timed and never lead by 1%, counted from 0 in hopper_kernels():\n" + text;
}

}  // namespace lowmm::tune
