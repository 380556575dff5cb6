// The planner's worst choices in a run: against the vendor library, and against one token fewer.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "errors.hpp"
#include "tune/tune.hpp"

namespace lowmm::tune {
namespace {

constexpr size_t kWorstShown = 5;

using Ratios = std::vector<std::pair<double, std::string>>;  // each with its shape

struct Findings {
  Ratios over_peer;
  Ratios over_baseline;  // only where there is no peer
  Ratios steps;
  std::map<std::pair<std::string, double>, const bench::StoredRow*> by_tokens;
};

std::string first_of(const Ratios& ratios) {
  std::string text;
  for (const auto& [ratio, shape] : std::span(ratios).first(std::min(ratios.size(), kWorstShown)))
    text += fmt::format("    {:.3f}x  {}\n", ratio, shape);
  return text;
}

std::string speed_ups(Ratios ratios, std::string_view over) {
  if (ratios.empty()) return {};
  std::ranges::sort(ratios);
  double logs = 0;
  for (const auto& each : ratios) logs += std::log(each.first);
  return fmt::format("  {:.3f}x the {}'s speed on {} shapes; the least:\n{}",
                     std::exp(logs / static_cast<double>(ratios.size())), over, ratios.size(),
                     first_of(ratios));
}

std::string steepest(Ratios steps) {
  if (steps.empty()) return {};
  std::ranges::sort(steps, std::greater());
  return fmt::format("  of {} steps of one token, the steepest end at:\n{}", steps.size(), first_of(steps));
}

}  // namespace

std::string outliers(const bench::StoredRun& run) {
  std::map<std::string, Findings> kernels;
  std::string failures;
  for (const bench::StoredRow& row : run.rows) {
    if (row.provider != "lowmm" || row.forced_plan) continue;
    std::string name = row.kernel;
    for (const std::string& setting : row.settings) name += " " + setting;
    if (!row.us) {
      failures += fmt::format("{} has no time at {}: {}\n", name, row.shape, row.status);
      continue;
    }
    Findings& found = kernels[name];
    if (const double ratio = row.over_peer.value_or(row.over_baseline.value_or(0)); ratio > 0)
      (row.over_peer ? found.over_peer : found.over_baseline).emplace_back(ratio, row.shape);
    if (!row.family.empty()) found.by_tokens[{row.family, row.m}] = &row;
  }
  std::string text;
  for (auto& [name, found] : kernels) {
    for (const auto& [place, row] : found.by_tokens) {
      const auto before = found.by_tokens.find({place.first, place.second - 1});
      if (before != found.by_tokens.end())
        found.steps.emplace_back(row->us.value_or(0) / before->second->us.value_or(0), row->shape);
    }
    const std::string lines = speed_ups(found.over_peer, "peer") +
                              speed_ups(found.over_baseline, "baseline") + steepest(found.steps);
    if (!lines.empty()) text += fmt::format("{}\n{}", name, lines);
  }
  if (text.empty() && failures.empty())
    throw bench::BadInput(run.file + " has none of the planner's choices beside a peer or a neighbouring M");
  return text + failures;
}

}  // namespace lowmm::tune
