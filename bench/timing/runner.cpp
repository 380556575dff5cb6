#include "timing/runner.hpp"

#include <algorithm>
#include <chrono>
#include <limits>
#include <map>
#include <thread>
#include <utility>

#include "errors.hpp"

namespace lowmm::bench {
namespace {

constexpr size_t kMostInRound = 16;  // each measurement holds a CUDA graph
constexpr size_t kDefaultSamples = 11;
constexpr size_t kLeastSamples = 3;
constexpr double kBudgetUs = 1e6;  // for one measurement's samples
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

// Keeps the lowest clocks seen, and every throttle reason.
void note_clocks(Clocks& kept, const Clocks& now) {
  const uint64_t reasons = kept.throttle_reasons | now.throttle_reasons;
  if (kept.sm_mhz == 0 || now.sm_mhz < kept.sm_mhz) kept = now;
  kept.throttle_reasons = reasons;
}

}  // namespace

bool Runner::succeeds(const std::function<void()>& step, const std::vector<Result>& rows, bool last_try) {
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

void Runner::run_shape(const std::function<void()>& prepare, const std::vector<Entry>& entries) {
  Arena& arena = machine_.arena();
  const Arena::Scope shared(arena);
  std::vector<Result> all_rows;
  for (const Entry& entry : entries) all_rows.insert(all_rows.end(), entry.rows.begin(), entry.rows.end());
  if (succeeds(prepare, all_rows, true)) {
    // A round holds as many kernels as fit in `most_shared` bytes.
    Arena::Scope operands(arena);
    const size_t base = arena.used();
    const auto make_room = [&] {
      run_round();
      operands.release();
    };
    const bool lean = options_.lean && machine_.device().kind == Device::cpu;
    const size_t most_shared = lean ? 3 * machine_.info().cache_bytes : arena.capacity() / 4;
    for (const Entry& entry : entries) {
      if (arena.used() - base > most_shared) make_room();
      const bool alone = arena.used() == base;
      if (succeeds(entry.enter, entry.rows, alone) || alone) continue;
      make_room();
      succeeds(entry.enter, entry.rows, true);
    }
    run_round();
  }
  journal_.end_shape();
}

void Runner::refuse(Result row, Status status, std::string reason) {
  row.order = entered_++;
  row.status = status;
  row.reason = std::move(reason);
  journal_.add(std::move(row));
}

Runner::Measurement Runner::record(Result row, const std::shared_ptr<Fixture>& fixture,
                                   const Variant& variant, bool brief) {
  row.plan = variant.plan;
  journal_.now_running(row);
  Rotation& rotation = options_.warm_cache ? one_copy_ : fixture->rotation;
  Call call = variant.call;
  if (options_.warm_cache) call = [call, last = fixture->rotation.copies - 1](int) { call(last); };
  SamplePlan sample_plan = plan_sample(row.work, rotation.copies, machine_.info(), brief);
  if (options_.sustained_seconds > 0 && !brief) sample_plan = {4 * sample_plan.calls, 0};
  return {std::move(row), fixture, machine_.record(call, rotation, sample_plan.calls, options_.clock),
          sample_plan};
}

double Runner::trial_us(const Result& row, const std::shared_ptr<Fixture>& fixture, const Variant& variant) {
  constexpr double kTrialUs = 2000;
  double us = std::numeric_limits<double>::infinity();
  launch_failure(machine_, [&] {
    Measurement trial = record(row, fixture, variant, true);
    // The minimum of a few samples, because the first includes loading the kernel.
    while (trial.call_us.size() < (trial.repeat.us < kTrialUs ? 3 : 2)) take_sample(trial);
    us = std::ranges::min(trial.call_us);
  });
  return us;
}

void Runner::rank(const Result& row, const std::shared_ptr<Fixture>& fixture,
                  std::vector<Variant>& variants) {
  if (variants.size() < 2) return;
  std::multimap<double, Variant> by_time;
  for (const Variant& variant : variants) by_time.emplace(trial_us(row, fixture, variant), variant);
  variants.clear();
  for (auto& [us, variant] : by_time) variants.push_back(std::move(variant));
}

void Runner::enter(Result row, const std::shared_ptr<Fixture>& fixture, std::vector<Variant> variants) {
  rank(row, fixture, variants);
  std::optional<Result> failed;
  for (const Variant& variant : variants) {
    std::optional<Measurement> measurement;
    Verdict verdict;
    // The check runs the same graph that is timed, so it also sees faults from overlapping calls.
    const std::string failure = launch_failure(machine_, [&] {
      measurement = record(row, fixture, variant, options_.brief);
      fixture->poison();
      measurement->replay->warm_up();
      verdict = fixture->check();
    });
    if (measurement && failure.empty() && verdict.fault.empty()) {
      measurement->row.accuracy = verdict.accuracy;
      measurement->row.order = entered_++;
      round_.push_back(std::move(*measurement));
      if (round_.size() == kMostInRound) run_round();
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

void Runner::take_sample(Measurement& measurement) {
  journal_.now_running(measurement.row);
  if (options_.warm_cache)
    measurement.replay->warm_up();  // the round's other kernels have evicted its operands
  const double start_us = now_us();
  const Sample sample = measurement.replay->sample();
  if (Result& row = measurement.row; options_.trace) {
    row.traced_samples.push_back(
        {row.shape_label() + " " + row.provider + "/" + row.kernel, start_us, now_us() - start_us});
  }
  measurement.call_us.push_back(sample.us / sample.calls);
  measurement.last = sample;
  measurement.calls += sample.calls;
  Measurement::Tally& tally = measurement.repeat;
  tally = {tally.samples + 1, tally.calls + sample.calls, tally.us + sample.us};
  // Spin, because a sleep would overshoot a short rest several times over.
  const std::chrono::duration<double, std::micro> rest(
      std::min(sample.us * measurement.sample_plan.rest_per_us, kLongestRestUs));
  const auto until = std::chrono::steady_clock::now() + rest;
  while (std::chrono::steady_clock::now() < until) std::this_thread::yield();
}

bool Runner::wants_sample(const Measurement& measurement) const {
  const auto [samples, calls, us] = measurement.repeat;
  if (calls < options_.least_calls || us < 1e3 * options_.least_ms) return true;
  if (options_.samples > 0) return std::cmp_less(samples, options_.samples);
  const bool length_given = options_.least_calls > 0 || options_.least_ms > 0;
  return samples < (us < kBudgetUs && !length_given ? kDefaultSamples : kLeastSamples);
}

void Runner::measure_interleaved() {
  for (bool sampled = !round_.empty(); sampled;) {
    const Clocks now = machine_.clocks();
    sampled = false;
    for (Measurement& measurement : round_) {
      note_clocks(measurement.clocks, now);
      if (!wants_sample(measurement)) continue;
      take_sample(measurement);
      sampled = true;
    }
  }
}

// The first half of the time brings the device to its power limit, and only the second half counts.
void Runner::measure_sustained(Measurement& measurement) {
  const double half_us = options_.sustained_seconds * 0.5e6;
  for (const double until = now_us() + half_us; now_us() < until;) measurement.replay->warm_up();
  for (const double until = now_us() + half_us; now_us() < until || wants_sample(measurement);) {
    take_sample(measurement);
    note_clocks(measurement.clocks, machine_.clocks());
  }
}

void Runner::run_round() {
  const bool sustained = options_.sustained_seconds > 0;
  for (int repeat = 0; repeat < std::max(options_.repeats, 1); ++repeat) {
    for (Measurement& measurement : round_) {
      journal_.now_running(measurement.row);
      measurement.repeat = {};
      for (int64_t calls = 0; calls < options_.warmup_calls;) calls += measurement.replay->warm_up();
      if (sustained) measure_sustained(measurement);
    }
    if (!sustained) measure_interleaved();
  }
  for (Measurement& measurement : round_) {
    measurement.row.timing = {.us = percentile(measurement.call_us, 0.5),
                              .us_p10 = percentile(measurement.call_us, 0.1),
                              .us_p90 = percentile(measurement.call_us, 0.9),
                              .samples = static_cast<int>(measurement.call_us.size()),
                              .calls_per_sample = measurement.last.calls,
                              .copies = options_.warm_cache ? 1 : measurement.fixture->rotation.copies,
                              .clocks = measurement.clocks,
                              .calls = measurement.calls};
    if (options_.trace) {
      constexpr size_t kMostKernels = 64;
      std::vector<Span>& kernels = measurement.row.traced_kernels = measurement.replay->trace();
      kernels.resize(std::min(kernels.size(), kMostKernels));
    }
    journal_.add(std::move(measurement.row));
  }
  round_.clear();
}

}  // namespace lowmm::bench
