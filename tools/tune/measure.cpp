#include "tune/measure.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <numeric>
#include <random>

#include "tune/alternatives.hpp"
#include "tune/workload.hpp"

namespace lowmm::tune {
namespace {

constexpr size_t kLeadingPlans = 24;
constexpr size_t kOtherPlans = 10;
constexpr int kLeadingPlansOfKernel = 5;

constexpr double kSampleUs = 120;     // at least
constexpr size_t kFinalists = 8;      // beside the planner's choice
constexpr double kFinalistUs = 1600;  // of samples, in at least
constexpr int kLeastFinalRounds = 3;

// The plans that the planner ranks first, with few of any one kernel, and some of the rest at random. These
// are even in the logarithm of their rank.
std::vector<Alternative> worth_timing(std::vector<Alternative> all, uint64_t seed) {
  std::vector<Alternative> chosen;
  std::vector<Alternative> rest;
  std::map<std::string, int> by_kernel;
  for (Alternative& each : all) {
    const std::string kernel = each.text.substr(0, each.text.find(" cluster="));
    const bool leads = chosen.size() < kLeadingPlans && ++by_kernel[kernel] <= kLeadingPlansOfKernel;
    (leads ? chosen : rest).push_back(std::move(each));
  }
  std::mt19937_64 engine(seed);
  while (!rest.empty() && chosen.size() < kLeadingPlans + kOtherPlans) {
    const double rank = std::pow(rest.size() + 1, static_cast<double>(engine() >> 11) * 0x1p-53) - 1;
    const auto drawn = rest.begin() + static_cast<ptrdiff_t>(rank);
    chosen.push_back(std::move(*drawn));
    rest.erase(drawn);
  }
  return chosen;
}

// The microseconds of one run of each. They take turns, in both directions, so that a drifting clock favours
// none. It is the mean, since runs fall into modes, but without the slowest of more than two samples.
std::vector<double> times_of(const std::vector<bench::Replay*>& replays, int rounds) {
  std::vector<std::vector<double>> samples(replays.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t turn = 0; turn < replays.size(); ++turn) {
      const size_t index = round % 2 == 0 ? turn : replays.size() - 1 - turn;
      const bench::Sample sample = replays[index]->sample();
      samples[index].push_back(sample.us / sample.calls);
    }
  }
  std::vector<double> means;
  means.reserve(samples.size());
  for (std::vector<double>& each : samples) {
    if (rounds > 2) each.erase(std::ranges::max_element(each));
    means.push_back(std::reduce(each.begin(), each.end()) / static_cast<double>(each.size()));
  }
  return means;
}

// What each replay takes beyond the last. After two rounds the fastest and the first are timed afresh, so
// that none wins by luck, and the others are scaled by what the clock has done meanwhile.
std::vector<double> added_times(const std::vector<bench::Replay*>& replays, int runs) {
  for (bench::Replay* replay : replays) replay->warm_up();
  std::vector<double> times = times_of(replays, 2);
  std::vector<size_t> order(replays.size() - 1);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin() + 1, order.end(), [&](size_t x, size_t y) { return times[x] < times[y]; });
  order.resize(std::min(order.size(), kFinalists + 1));
  order.push_back(replays.size() - 1);

  std::vector<bench::Replay*> finalists;
  double before = 0;
  for (const size_t index : order) {
    finalists.push_back(replays[index]);
    before += times[index];
  }
  const int rounds = std::max(static_cast<int>(kFinalistUs / (runs * times.front())), kLeastFinalRounds);
  const std::vector<double> finals = times_of(finalists, rounds);
  const double drift = std::max(std::reduce(finals.begin(), finals.end()) / before, 1.0);
  for (double& time : times) time *= drift;
  for (size_t i = 0; i < order.size(); ++i) times[order[i]] = finals[i];
  times.pop_back();
  for (double& time : times) time -= finals.back();
  return times;
}

}  // namespace

TimedPart measure(const Case& one, int part, bench::Machine& machine, const planning::DeviceModel& device) {
  const bench::Arena::Scope scope(machine.arena());
  const Workload workload(one, part, device, &machine);
  const planning::Request request = workload.request();
  const std::vector<Alternative> timed = worth_timing(alternatives(request, part), one.tokens + part);
  TimedPart result{one, part, {}};
  if (timed.size() < 2) return result;

  bench::Rotation rotation{workload.copies()};
  const auto record = [&](const std::optional<Plan>& plan, int runs) {
    return machine.record([&workload, plan](int copy) { workload.run(copy, plan); }, rotation, runs,
                          bench::Clock::graph);
  };
  const auto trial = record(plan_of(request, timed.front().schedule), workload.copies());
  trial->warm_up();
  const int runs = workload.copies() * static_cast<int>(std::ceil(kSampleUs / trial->sample().us));

  std::vector<std::unique_ptr<bench::Replay>> owned;
  std::vector<bench::Replay*> replays;
  for (size_t i = 0; i <= timed.size(); ++i) {
    const auto plan = i < timed.size() ? std::optional(plan_of(request, timed[i].schedule)) : std::nullopt;
    replays.push_back(owned.emplace_back(record(plan, runs)).get());
  }
  const std::vector<double> times = added_times(replays, runs);
  // An expert layer's two GEMMs share its time as they share its weights.
  const double others = one.kind != Case::moe ? 0 : times.front() * (part + 1) / 3;
  for (size_t i = 0; i < timed.size(); ++i) {
    if (const double us = (times[i] - others) / workload.repeats(); us > 0)
      result.timings.push_back({timed[i].key, us, workload.shares(timed[i].schedule)});
  }
  return result;
}

}  // namespace lowmm::tune
