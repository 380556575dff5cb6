#include "tune/score.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace lowmm::tune {
namespace {

constexpr size_t kWorstShown = 5;
constexpr double kLeastLead = 1.02;

double regret_of(std::span<const Problem> parts) {
  double chosen = 0;
  double best = 0;
  for (const Problem& part : parts) {
    chosen += part.plans.front().us;
    best += part.best_us();
  }
  return chosen / best - 1;
}

void add_case(Score& score, std::span<const Problem> parts) {
  score.cases.add(regret_of(parts));
  for (const Problem& part : parts) score.gemms.add(regret_of({&part, 1}));
}

std::string cells(const Regret& regret) {
  return fmt::format("{:8} {:5.1f}% {:5.0f}% {:8}", regret.count, 100 * regret.mean, 100 * regret.worst,
                     regret.over_a_fifth);
}

}  // namespace

void Regret::add(double regret) {
  mean += (regret - mean) / ++count;
  worst = std::max(worst, regret);
  over_a_fifth += regret > 0.2 ? 1 : 0;
}

Score score_of(std::span<const Problem> problems) {
  Score score;
  for (const std::span<const Problem> parts : by_case(problems)) add_case(score, parts);
  return score;
}

std::string score_table(std::span<const Problem> problems) {
  std::map<std::string, Score> rows{{"all", score_of(problems)}};
  for (const std::span<const Problem> parts : by_case(problems)) {
    const Case& one = parts.front().one;
    const char* tokens = one.tokens <= planning::kMostDecodedTokens ? ", few tokens" : ", many tokens";
    add_case(rows[fmt::format("{}{}", one.kind_name(), one.kind < Case::moe ? tokens : "")], parts);
  }
  std::string text = fmt::format("{:18}   cases   mean  worst over 20%   GEMMs   mean  worst over 20%\n", "");
  for (const auto& [name, score] : rows)
    text += fmt::format("{:18}{}{}\n", name, cells(score.cases), cells(score.gemms));
  if (const auto count = std::ranges::count(problems, false, &Problem::choice_timed); count > 0)
    text += fmt::format("In {} GEMMs this planner's choice was not timed, so its next one counts.\n", count);

  std::multimap<double, const Problem*, std::greater<>> worst;
  for (const Problem& problem : problems) worst.emplace(regret_of({&problem, 1}), &problem);
  for (size_t shown = 0; const auto& [regret, problem] : worst) {
    if (shown++ == kWorstShown) break;
    const TimedPlan& chosen = problem->plans.front();
    const TimedPlan& best = *std::ranges::min_element(problem->plans, {}, &TimedPlan::us);
    text += fmt::format("\n{:.0f}% in part {} of {}\n{:9.1f} us {}\n{:9.1f} us {}\n", 100 * regret,
                        problem->part, problem->one.text(), chosen.us, chosen.text, best.us, best.text);
  }
  return text;
}

std::string idle_kernels(std::span<const Problem> problems) {
  struct Record {
    int timed = 0;
    double lead = 0;  // the most, over the best of the other kernels
    std::string tile;
  };
  std::map<const planning::HopperKernel*, Record> records;
  for (const Problem& problem : problems) {
    std::map<const planning::HopperKernel*, const TimedPlan*> fastest;
    for (const TimedPlan& plan : problem.plans) {
      const TimedPlan*& entry = fastest[plan.launch ? plan.launch->kernel : nullptr];
      if (entry == nullptr || plan.us < entry->us) entry = &plan;
    }
    for (const auto& [kernel, plan] : fastest) {
      double others = HUGE_VAL;
      for (const auto& [other, rival] : fastest)
        others = other == kernel ? others : std::min(others, rival->us);
      Record& record = records[kernel];
      record = {record.timed + 1, std::max(record.lead, others / plan->us),
                plan->text.substr(0, plan->text.find(" cluster="))};
    }
  }
  std::string text;
  for (const auto& [kernel, record] : records) {
    if (kernel == nullptr || record.lead >= kLeastLead) continue;
    text += fmt::format("row {}, {}, leads in none of {} GEMMs\n", kernel - planning::hopper_kernels().data(),
                        record.tile, record.timed);
  }
  return text;
}

}  // namespace lowmm::tune
