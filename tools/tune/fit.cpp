// Fits the cost model. Regret is flat almost everywhere, so the search minimizes a softmin regret over the
// plans' estimates. It changes one or two constants at a time, and keeps what helps.
#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "plan/hopper_cost.hpp"
#include "tune/tune.hpp"

namespace lowmm::tune {
namespace {

using planning::CostSet;
using planning::CostSets;

constexpr double kSoftness = 0.02;  // an estimate this much above the least has 1/e of its share
constexpr double kLargeRegret = 4;  // the weight of a regret's square, so that the worst cases count more
// The weight of the time error: estimates also choose routes and convolution plans, and rank untimed plans.
constexpr double kTimeError = 0.1;
constexpr double kLeastGain = 1e-6;  // a smaller one is noise
constexpr double kFromZero = 0.01;
constexpr double kShareReach = 0.1;  // shares move by steps, and the other constants by factors

double loss(const Problem& problem, const CostSets& costs, std::vector<double>& estimates) {
  estimates.clear();
  for (const TimedPlan& plan : problem.plans) estimates.push_back(problem.estimate_us(plan, costs));
  const double least = std::ranges::min(estimates);
  const double best = problem.best_us();
  double shares = 0;
  double regrets = 0;
  double errors = 0;
  for (size_t i = 0; i < estimates.size(); ++i) {
    const double share = std::exp((1 - estimates[i] / least) / kSoftness);
    const double behind = problem.plans[i].us / best - 1;
    shares += share;
    regrets += share * behind * (1 + kLargeRegret * behind);
    errors += std::pow(std::log(estimates[i] / problem.plans[i].us), 2);
  }
  return regrets / shares + kTimeError * errors / static_cast<double>(estimates.size());
}

bool depends_on(const Problem& problem, CostSet set) {
  return std::ranges::any_of(
      problem.plans, [&](const TimedPlan& plan) { return cost_set_of(plan.launch, plan.seen) == set; });
}

// The named constants, and then the shares.
double& value_at(planning::HopperCosts& costs, size_t index) {
  if (index < constants().size()) return costs.*constants()[index].field;
  index -= constants().size();
  return (index % 2 == 0 ? costs.shares : costs.short_shares).at(index / 2);
}

// Rounds to the three digits that the header keeps.
double rounded(double value) {
  const double unit = std::pow(10, std::floor(std::log10(value)) - 2);
  return std::round(value / unit) * unit;
}

void fit_set(const Sweep& sweep, CostSet set, int steps, CostSets& costs) {
  std::vector<const Problem*> problems;
  for (const Problem& problem : sweep.problems) {
    if (depends_on(problem, set)) problems.push_back(&problem);
  }
  if (problems.empty()) return;
  std::vector<double> scratch;
  const auto mean_loss = [&](const CostSets& trial) {
    double sum = 0;
    for (const Problem* problem : problems) sum += loss(*problem, trial, scratch);
    return sum / static_cast<double>(problems.size());
  };
  std::mt19937_64 engine(set);
  const auto nudge = [&](planning::HopperCosts& trial, size_t index) {
    constexpr std::array kReaches{0.05, 0.2, 0.8};
    const double reach = kReaches.at(engine() % kReaches.size());
    const double change = reach * (static_cast<double>(engine() >> 11) * 0x1p-52 - 1);
    double& value = value_at(trial, index);
    value = index < constants().size() ? rounded((value == 0 ? kFromZero : value) * std::exp(change))
                                       : std::round((value + kShareReach * change) * 1000) / 1000;
  };

  double least = mean_loss(costs);
  std::vector<size_t> fields;
  for (size_t index = 0; index < sizeof(planning::HopperCosts) / sizeof(double); ++index) {
    CostSets trial = costs;
    double& value = value_at(trial[set], index);
    value += std::abs(value) + kFromZero;
    if (mean_loss(trial) != least) fields.push_back(index);
  }
  for (int step = 0; step < steps && !fields.empty(); ++step) {
    CostSets trial = costs;
    for (int changes = 1 + step % 2; changes > 0; --changes)
      nudge(trial[set], fields[engine() % fields.size()]);
    if (const double value = mean_loss(trial); value < least - kLeastGain) {
      least = value;
      costs = trial;
    }
  }
}

}  // namespace

CostSets fit(const Sweep& sweep, CostSets costs, int steps) {
  for (size_t set = 0; set < costs.size(); ++set) fit_set(sweep, static_cast<CostSet>(set), steps, costs);
  return costs;
}

}  // namespace lowmm::tune
