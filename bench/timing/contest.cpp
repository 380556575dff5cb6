#include "timing/contest.hpp"

#include <algorithm>
#include <chrono>
#include <limits>
#include <map>
#include <thread>
#include <utility>

#include "errors.hpp"

namespace lowmm::bench {
namespace {

constexpr size_t kMostInHeat = 16;  // each holds a graph
constexpr size_t kDefaultSamples = 11;
constexpr size_t kLeastSamples = 3;
constexpr double kBudgetUs = 1e6;  // of one contestant's samples
constexpr double kLongestRestUs = 50e3;

// Runs a step that may fail to launch, and returns why it did. A fault that has left the device unusable
// is thrown instead.
std::string launch_failure(Machine& machine, const std::function<void()>& step) {
  try {
    step();
    return "";
  } catch (const std::runtime_error& error) {
    machine.synchronize();
    return error.what();
  }
}

}  // namespace

bool Contest::succeeds(const std::function<void()>& step, const std::vector<Result>& rows, bool last_try) {
  if (!rows.empty()) journal_.now_running(rows.back());
  try {
    step();
    return true;
  } catch (const OutOfMemory& error) {
    if (!last_try) return false;
    for (const Result& row : rows) refuse(row, Status::out_of_memory, error.what());
  } catch (const Unsupported& error) {
    if (!last_try) return false;
    for (const Result& row : rows) refuse(row, Status::unsupported, error.what());
  }
  return false;
}

void Contest::run_shape(const std::function<void()>& prepare, const std::vector<Entry>& entries) {
  Arena& arena = machine_.arena();
  const Arena::Scope shared(arena);
  std::vector<Result> all_rows;
  for (const Entry& entry : entries) all_rows.insert(all_rows.end(), entry.rows.begin(), entry.rows.end());
  if (succeeds(prepare, all_rows, true)) {
    // As many kernels as fit comfortably take turns with each other.
    Arena::Scope operands(arena);
    const size_t base = arena.used();
    const auto make_room = [&] {
      run_heat();
      operands.release();
    };
    for (const Entry& entry : entries) {
      if (arena.used() - base > arena.capacity() / 4) make_room();
      const bool alone = arena.used() == base;
      if (succeeds(entry.enter, entry.rows, alone) || alone) continue;
      make_room();
      succeeds(entry.enter, entry.rows, true);
    }
    run_heat();
  }
  journal_.end_shape();
}

void Contest::refuse(Result row, Status status, std::string reason) {
  row.order = entered_++;
  row.status = status;
  row.reason = std::move(reason);
  journal_.add(std::move(row));
}

Contest::Contestant Contest::record(Result row, const std::shared_ptr<Fixture>& fixture,
                                    const Variant& variant, bool brief) {
  row.plan = variant.plan;
  journal_.now_running(row);
  const Walk walk = plan_walk(row.work, fixture->rotation.copies, machine_.info(), brief);
  return {std::move(row), fixture, machine_.record(variant.call, fixture->rotation, walk.calls), walk};
}

void Contest::rank(const Result& row, const std::shared_ptr<Fixture>& fixture,
                   std::vector<Variant>& variants) {
  constexpr double kTrialUs = 2000;
  std::multimap<double, Variant> by_time;
  for (Variant& variant : variants) {
    double us = std::numeric_limits<double>::infinity();
    launch_failure(machine_, [&] {
      Contestant trial = record(row, fixture, variant, true);
      // The least of a few samples, so that the first may be slowed by loading the kernel.
      while (trial.call_us.size() < (trial.spent_us < kTrialUs ? 3 : 2)) take_sample(trial);
      us = std::ranges::min(trial.call_us);
    });
    by_time.emplace(us, std::move(variant));
  }
  variants.clear();
  for (auto& [us, variant] : by_time) variants.push_back(std::move(variant));
}

void Contest::enter(Result row, const std::shared_ptr<Fixture>& fixture, std::vector<Variant> variants) {
  if (variants.size() > 1) rank(row, fixture, variants);
  std::optional<Result> failed;
  for (const Variant& variant : variants) {
    std::optional<Contestant> contestant;
    Verdict verdict;
    // What is checked is the very graph that is timed, with its calls overlapping as they will.
    const std::string failure = launch_failure(machine_, [&] {
      contestant = record(row, fixture, variant, options_.brief);
      fixture->poison();
      contestant->replay->warm_up();
      verdict = fixture->check();
    });
    if (contestant && failure.empty() && verdict.fault.empty()) {
      contestant->row.accuracy = verdict.accuracy;
      contestant->row.order = entered_++;
      heat_.push_back(std::move(*contestant));
      if (heat_.size() == kMostInHeat) run_heat();
      return;
    }
    if (failed && failed->status == Status::wrong) continue;
    failed = row;
    failed->plan = variant.plan;
    failed->accuracy = verdict.accuracy;
    // A peer may refuse a call that its heuristic offered. Our plans must launch.
    failed->status = failure.empty() || row.role == Role::ours ? Status::wrong : Status::unsupported;
    failed->reason = failure + verdict.fault;
  }
  if (failed) refuse(*failed, failed->status, failed->reason);
}

void Contest::take_sample(Contestant& contestant) {
  journal_.now_running(contestant.row);
  const Sample sample = contestant.replay->sample();
  contestant.call_us.push_back(sample.us / sample.calls);
  contestant.last = sample;
  contestant.spent_us += sample.us;
  // A sleep would overshoot the short rests several times over.
  const std::chrono::duration<double, std::micro> rest(
      std::min(sample.us * contestant.walk.rest_per_us, kLongestRestUs));
  const auto until = std::chrono::steady_clock::now() + rest;
  while (std::chrono::steady_clock::now() < until) std::this_thread::yield();
}

bool Contest::wants_sample(const Contestant& contestant) const {
  const size_t taken = contestant.call_us.size();
  if (options_.samples > 0) return std::cmp_less(taken, options_.samples);
  return taken < (contestant.spent_us < kBudgetUs ? kDefaultSamples : kLeastSamples);
}

void Contest::run_heat() {
  Clocks clocks;
  for (bool sampled = !heat_.empty(); sampled;) {
    const Clocks now = machine_.clocks();
    const uint64_t reasons = clocks.throttle_reasons | now.throttle_reasons;
    if (clocks.sm_mhz == 0 || now.sm_mhz < clocks.sm_mhz) clocks = now;
    clocks.throttle_reasons = reasons;
    sampled = false;
    for (Contestant& contestant : heat_) {
      if (!wants_sample(contestant)) continue;
      take_sample(contestant);
      sampled = true;
    }
  }
  for (Contestant& contestant : heat_) {
    contestant.row.timing = {.us = percentile(contestant.call_us, 0.5),
                             .us_p10 = percentile(contestant.call_us, 0.1),
                             .us_p90 = percentile(contestant.call_us, 0.9),
                             .samples = static_cast<int>(contestant.call_us.size()),
                             .calls_per_sample = contestant.last.calls,
                             .copies = contestant.fixture->rotation.copies,
                             .clocks = clocks};
    journal_.add(std::move(contestant.row));
  }
  heat_.clear();
}

}  // namespace lowmm::bench
