// Trains the shortlist's network with AdamW. Only the order within a problem matters, so the loss is the
// error of the corrected estimates around their mean, and a soft regret as in fit.cpp.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "errors.hpp"
#include "tune/tune.hpp"

namespace lowmm::tune {
namespace {

using planning::Layer;
using planning::Network;

constexpr size_t kBatch = 16;  // problems
constexpr double kRate = 0.004;
constexpr double kDecay = 0.12;
constexpr double kReach = 0.2;        // a plan this far behind the best has 1/e of its weight in the error
constexpr double kLinearFrom = 0.08;  // larger errors count less than their squares
constexpr double kSoftness = 0.03;
constexpr double kRegret = 0.3;  // its weight beside the error's
constexpr float kUnit = 1000;    // the header keeps whole thousandths

using Flat = std::array<float, sizeof(Network) / sizeof(float)>;

struct Example {
  Network::Inputs features;
  double estimate_us;
  double us;
};
using Shortlist = std::vector<Example>;

// One plan's way through the network.
struct Pass {
  Pass(const Network& network, const Example& plan)
      : inputs(plan.features),
        first(planning::rectified(network.first(inputs))),
        second(planning::rectified(network.second(first))),
        output(network.last(second)[0]),
        guess(planning::corrected_log(plan.estimate_us, output)),
        truth(std::log(plan.us)) {}

  Network::Inputs inputs;
  std::array<float, Network::kFirst> first;
  std::array<float, Network::kSecond> second;
  float output;
  double guess;
  double truth;
};

template <size_t kInputs, size_t kOutputs>
void add_slopes(Layer<kInputs, kOutputs>& slopes, const std::array<float, kInputs>& inputs,
                const std::array<float, kOutputs>& by_output) {
  for (size_t out = 0; out < kOutputs; ++out) slopes.biases[out] += by_output[out];
  for (size_t in = 0; in < kInputs; ++in) {
    if (inputs[in] == 0) continue;
    for (size_t out = 0; out < kOutputs; ++out) slopes.weights[in][out] += inputs[in] * by_output[out];
  }
}

// The loss's slopes by the sums that were rectified into `inputs`.
template <size_t kInputs, size_t kOutputs>
std::array<float, kInputs> back_through(const Layer<kInputs, kOutputs>& layer,
                                        const std::array<float, kInputs>& inputs,
                                        const std::array<float, kOutputs>& by_output) {
  std::array<float, kInputs> by_input{};
  for (size_t in = 0; in < kInputs; ++in) {
    if (inputs[in] == 0) continue;
    for (size_t out = 0; out < kOutputs; ++out) by_input[in] += layer.weights[in][out] * by_output[out];
  }
  return by_input;
}

// The loss's slope by each guess.
std::vector<double> slopes_of(const std::vector<Pass>& passes) {
  const double best = std::ranges::min(passes, {}, &Pass::truth).truth;
  const double least = std::ranges::min(passes, {}, &Pass::guess).guess;
  const auto weight = [&](const Pass& pass) { return std::exp((best - pass.truth) / kReach); };
  const auto share = [&](const Pass& pass) { return std::exp((least - pass.guess) / kSoftness); };
  const auto mean = [&](const auto& by, const auto& value) {
    double sum = 0;
    double total = 0;
    for (const Pass& pass : passes) {
      sum += by(pass) * value(pass);
      total += by(pass);
    }
    return std::pair(sum / total, total);
  };
  const double offset = mean(weight, [](const Pass& pass) { return pass.guess - pass.truth; }).first;
  const auto error = [&](const Pass& pass) {
    return std::clamp((pass.guess - pass.truth - offset) / kLinearFrom, -1.0, 1.0);
  };
  const auto [mean_error, weights] = mean(weight, error);
  const auto [expected, shares] = mean(share, [](const Pass& pass) { return pass.truth; });
  std::vector<double> slopes;
  slopes.reserve(passes.size());
  for (const Pass& pass : passes) {
    slopes.push_back(weight(pass) / weights * (error(pass) - mean_error) +
                     kRegret * share(pass) / shares * (expected - pass.truth) / kSoftness);
  }
  return slopes;
}

void add_problem(Network& slopes, const Network& network, const Shortlist& plans) {
  std::vector<Pass> passes;
  for (const Example& plan : plans) passes.emplace_back(network, plan);
  const std::vector<double> by_guess = slopes_of(passes);
  for (size_t i = 0; i < passes.size(); ++i) {
    const Pass& pass = passes[i];
    const std::array by_last{static_cast<float>(by_guess[i] * (1 - std::pow(std::tanh(pass.output), 2)))};
    const auto by_second = back_through(network.last, pass.second, by_last);
    add_slopes(slopes.last, pass.second, by_last);
    add_slopes(slopes.second, pass.first, by_second);
    add_slopes(slopes.first, pass.inputs, back_through(network.second, pass.first, by_second));
  }
}

class AdamW {
 public:
  void step(Flat& values, const Flat& slopes, double rate) {
    ++steps_;
    const double warm = std::sqrt(1 - std::pow(kSquares, steps_)) / (1 - std::pow(kMeans, steps_));
    for (size_t i = 0; i < values.size(); ++i) {
      means_[i] = kMeans * means_[i] + (1 - kMeans) * slopes[i];
      squares_[i] = kSquares * squares_[i] + (1 - kSquares) * slopes[i] * slopes[i];
      values[i] -= static_cast<float>(
          rate * (warm * means_[i] / (std::sqrt(squares_[i]) + 1e-8) + kDecay * values[i]));
    }
  }

 private:
  static constexpr double kMeans = 0.9;
  static constexpr double kSquares = 0.99;

  std::array<double, Flat().size()> means_{};
  std::array<double, Flat().size()> squares_{};
  int steps_ = 0;
};

std::vector<Shortlist> shortlists_of(const Sweep& sweep) {
  std::vector<Shortlist> all;
  for (const Problem& problem : sweep.problems) {
    Shortlist plans;
    for (const TimedPlan& plan : problem.plans) {
      if (plan.features) plans.push_back({*plan.features, plan.estimate_us, plan.us});
    }
    if (plans.size() > 1) all.push_back(std::move(plans));
  }
  if (all.empty()) throw bench::BadInput("no product has the times of two plans that are on its shortlist");
  return all;
}

}  // namespace

Network train(const Sweep& sweep, int epochs) {
  std::vector<Shortlist> problems = shortlists_of(sweep);
  std::mt19937_64 engine(problems.size());
  Flat values;
  for (float& value : values) value = static_cast<float>(engine() >> 40) * 0x1p-26F - 0.125F;
  AdamW optimizer;
  for (int epoch = 0; epoch < epochs; ++epoch) {
    const double rate = kRate * (1 + std::cos(std::numbers::pi * epoch / epochs)) / 2;
    for (size_t i = problems.size(); i > 1; --i) std::swap(problems[i - 1], problems[engine() % i]);
    for (size_t first = 0; first < problems.size(); first += kBatch) {
      const auto network = std::bit_cast<Network>(values);
      Network slopes;
      for (size_t i = first; i < std::min(first + kBatch, problems.size()); ++i)
        add_problem(slopes, network, problems[i]);
      optimizer.step(values, std::bit_cast<Flat>(slopes), rate);
    }
  }
  for (float& value : values) value = std::round(value * kUnit) / kUnit + 0;
  return std::bit_cast<Network>(values);
}

}  // namespace lowmm::tune
