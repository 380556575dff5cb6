#include "report/comparison.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <unordered_map>

#include "cases/words.hpp"
#include "errors.hpp"
#include "report/means.hpp"
#include "report/noise.hpp"
#include "report/table.hpp"

namespace lowmm::bench {
namespace {

// In the order in which they are listed. The first two are regressions.
enum Outcome : uint8_t { broken, slower, faster, mended, noise, withheld, untimed };
constexpr std::array kOutcomes{"NO LONGER RUNS", "SLOWER",    "faster",          "now runs",
                               "within noise",   "too noisy", "timed in neither"};

struct Pair {
  const StoredRow* before;
  const StoredRow* after;
  Outcome outcome = untimed;
  double speedup = 0;
  double margin = 0;
};

std::vector<std::string> options_of(const StoredRow& row) {
  std::vector<std::string> options = row.settings;
  if (row.forced_plan) options.push_back("[" + row.plan + "]");
  return options;
}

std::string kernel_text(const StoredRow& row) {
  std::string text = row.provider + "/" + row.kernel;
  for (const std::string& option : options_of(row)) text += " " + option;
  return text;
}

std::string shape_and_kernel(const StoredRow& row) {
  return row.op + "\n" + row.shape + "\n" + row.provider + "/" + row.kernel;
}

// Rows that are alike in all of this are paired in their order.
std::vector<Pair> pair_rows(const StoredRun& before, const StoredRun& after) {
  const auto identity = [](const StoredRow& row) {
    return shape_and_kernel(row) + "\n" + names_of(options_of(row));
  };
  std::unordered_map<std::string, std::vector<const StoredRow*>> waiting;
  for (const StoredRow& row : std::views::reverse(before.rows)) waiting[identity(row)].push_back(&row);
  std::vector<Pair> pairs;
  for (const StoredRow& row : after.rows) {
    const auto found = waiting.find(identity(row));
    if (found == waiting.end() || found->second.empty()) continue;
    pairs.push_back({found->second.back(), &row});
    found->second.pop_back();
  }
  return pairs;
}

// For runs that have no pair of rows. It names the options of the first rows that differ in nothing else.
std::string why_unpaired(const StoredRun& before, const StoredRun& after) {
  std::unordered_map<std::string, const StoredRow*> old_rows;
  for (const StoredRow& row : before.rows) old_rows.emplace(shape_and_kernel(row), &row);
  for (const StoredRow& row : after.rows) {
    const auto found = old_rows.find(shape_and_kernel(row));
    if (found == old_rows.end()) continue;
    std::vector<std::string> differences;
    const auto add = [&](const StoredRun& run, const StoredRow& own, const StoredRow& other) {
      const std::vector<std::string> others = options_of(other);
      for (const std::string& option : options_of(own)) {
        if (std::ranges::count(others, option) == 0)
          differences.push_back(fmt::format("only {} has '{}'", run.file, printable(option)));
      }
    };
    add(before, *found->second, row);
    add(after, row, *found->second);
    return "ran their shapes and kernels under different options: " + names_of(differences);
  }
  return "have no shape and kernel in common";
}

double spread_of(const StoredRow& row) {
  const double us = row.us.value_or(1);
  return spread(row.us_p10.value_or(us), row.us_p90.value_or(us));
}

double noise_of(const StoredRun& run) {
  std::vector<double> spreads;
  for (const StoredRow& row : run.rows) {
    if (row.us) spreads.push_back(spread_of(row));
  }
  return run_noise(std::move(spreads));
}

void judge(Pair& pair, double threshold, double noise_before, double noise_after) {
  const std::optional<double> before = pair.before->us;
  const std::optional<double> after = pair.after->us;
  if (!before || !after) {
    const bool newly_wrong = pair.after->status == "wrong" && pair.before->status != "wrong";
    if (after) pair.outcome = mended;
    if (before || newly_wrong) pair.outcome = broken;
    return;
  }
  noise_before = timing_noise(spread_of(*pair.before), noise_before);
  noise_after = timing_noise(spread_of(*pair.after), noise_after);
  if (too_noisy(noise_before, noise_after)) {
    pair.outcome = withheld;
    return;
  }
  // A peer's code is not what changed, and cuBLASLt's time was seen to vary by 8% between steady runs.
  constexpr double kPeerAllowance = 0.1;
  if (pair.after->role != Role::ours) threshold += kPeerAllowance;
  pair.speedup = *before / *after;
  pair.margin = threshold + noise_before + noise_after;
  pair.outcome = noise;
  if (clearly_slower(*after, *before, pair.margin)) pair.outcome = slower;
  if (clearly_slower(*before, *after, pair.margin)) pair.outcome = faster;
}

std::string describe(const StoredRun& run) {
  return printable(fmt::format("{}: {}, {} cache, {}, commit {}", run.file, run.fact("device"),
                               run.fact("cache"), run.fact("timing"), run.fact("commit")));
}

// A line that says why the run is not complete. Empty if it is, or if its record has no outcome.
std::string why_unfinished(const StoredRun& run) {
  const std::string outcome = run.fact("outcome");
  if (outcome.empty() || outcome == "complete") return "";
  const std::string message = run.fact("message");
  return printable(fmt::format("{} is not a complete run: its outcome is '{}'{}.", run.file, outcome,
                               message.empty() ? "" : " (" + message + ")")) +
         "\n";
}

std::string heading(const StoredRun& before, const StoredRun& after) {
  std::string text = fmt::format("old  {}\nnew  {}\n", describe(before), describe(after));
  std::vector<std::string> differing;
  for (const char* key : {"device", "threads", "cache", "timing"}) {
    if (before.fact(key) != after.fact(key)) differing.emplace_back(key);
  }
  if (differing.empty()) return text;
  return text +
         fmt::format("The runs differ in {}, so a change need not be the code's.\n", names_of(differing));
}

std::string listing(const std::vector<Pair>& pairs) {
  if (pairs.empty()) return "";
  constexpr size_t kWidest = 60;
  size_t shape_width = 5;
  size_t kernel_width = 6;
  for (const Pair& pair : pairs) {
    shape_width = std::clamp(pair.after->shape.size(), shape_width, kWidest);
    kernel_width = std::clamp(kernel_text(*pair.after).size(), kernel_width, kWidest);
  }
  std::string text = "\n";
  const auto add = [&](const std::array<std::string, 7>& cells) {
    text += printable(fmt::format("{:{}}  {:{}}  {:>9}  {:>9}  {:>8}  {:>6}  {}", printable(cells[0]),
                                  shape_width, printable(cells[1]), kernel_width, cells[2], cells[3],
                                  cells[4], cells[5], cells[6])) +
            "\n";
  };
  add({"shape", "kernel", "old us", "new us", "speed-up", "noise", "verdict"});
  for (const Pair& pair : pairs) {
    const bool timed = pair.speedup > 0;
    std::string verdict = kOutcomes.at(pair.outcome);
    if (pair.outcome == broken) verdict += fmt::format(": {} {}", pair.after->status, pair.after->reason);
    add({pair.after->shape, kernel_text(*pair.after), figure(pair.before->us), figure(pair.after->us),
         timed ? fmt::format("{:.2f}x", pair.speedup) : "",
         timed ? fmt::format("{:.0f}%", 100 * pair.margin) : "", verdict});
  }
  return text;
}

// The vendor's code is the same in both runs, so its change is the machine's.
std::string mean_speedups(const std::vector<Pair>& pairs) {
  GeometricMean ours;
  GeometricMean vendors;
  for (const Pair& pair : pairs) {
    if (pair.speedup > 0) (pair.after->role == Role::ours ? ours : vendors).add(pair.speedup);
  }
  std::string text;
  for (const auto& [mean, whose] : {std::pair(ours, "lowmm's"), std::pair(vendors, "the peers'")}) {
    if (const auto value = mean.value()) {
      text += fmt::format("Geometric mean of {} speed-ups: {:.3f}x\n", whose, *value);
    }
  }
  return text;
}

}  // namespace

Comparison compare_runs(const StoredRun& before, const StoredRun& after, const ComparisonOptions& options) {
  std::vector<Pair> pairs = pair_rows(before, after);
  if (pairs.empty()) {
    throw BadInput(fmt::format("{} and {} {}", before.file, after.file, why_unpaired(before, after)));
  }
  // What differs between runs and not within one: clocks, the placement of memory, other programs.
  const double usual_percent = after.fact("timing").starts_with("wall_clock") ? 25 : 5;
  const double threshold = options.threshold_percent.value_or(usual_percent) / 100;
  const double noise_before = noise_of(before);
  const double noise_after = noise_of(after);
  std::array<size_t, kOutcomes.size()> counts{};
  for (Pair& pair : pairs) {
    judge(pair, threshold, noise_before, noise_after);
    ++counts.at(pair.outcome);
  }

  std::string summary = fmt::format("\n{} rows: {} slower, {} faster, {} within noise", pairs.size(),
                                    counts[slower], counts[faster], counts[noise]);
  const std::array<std::pair<size_t, const char*>, 6> rest{
      {{counts[withheld], ", {} too noisy to judge"},
       {counts[broken], ", {} no longer running"},
       {counts[mended], ", {} now running"},
       {counts[untimed], ", {} timed in neither"},
       {before.rows.size() - pairs.size(), "; {} more only in the old run"},
       {after.rows.size() - pairs.size(), "; {} more only in the new run"}}};
  for (const auto& [count, format] : rest) {
    if (count > 0) summary += fmt::format(fmt::runtime(format), count);
  }
  summary += "\n" + mean_speedups(pairs);
  if (too_noisy(noise_before, noise_after)) {
    summary += fmt::format(
        "The runs are noisy, by {:.0f}% and {:.0f}%, so no time is judged. Repeat them on a quiet machine.\n",
        100 * noise_before, 100 * noise_after);
  }

  if (!options.all_rows) std::erase_if(pairs, [](const Pair& pair) { return pair.outcome >= noise; });
  std::ranges::stable_sort(pairs, {}, &Pair::outcome);
  const auto wrong = std::ranges::count(after.rows, "wrong", &StoredRow::status);
  if (wrong > 0) summary += fmt::format("{} of the new run's results are wrong.\n", wrong);
  const std::string unfinished = why_unfinished(before) + why_unfinished(after);
  return {.text = heading(before, after) + listing(pairs) + summary + unfinished,
          .regressed = counts[broken] + counts[slower] > 0 || wrong > 0,
          .unfinished = !unfinished.empty()};
}

}  // namespace lowmm::bench
