// Regret is flat almost everywhere, so the fit minimizes a softmin of it and the estimates' errors, by BFGS
// in the constants' logarithms.
#include "tune/fit.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <regex>

#include "errors.hpp"

namespace lowmm::tune {
namespace {

using planning::Costs;

constexpr size_t kCount = sizeof(Costs) / sizeof(double);
using Vector = std::array<double, kCount>;

// Times count in units of a target's scale.
constexpr double kNoiseUs = 5;  // added to each scale, so that the shortest GEMMs do not decide everything
constexpr double kSoftness = 0.02;  // an estimate this much above the least has 1/e of its chance
constexpr double kLargeRegret = 3;  // the weight of a regret's square
constexpr double kNearness = 0.3;   // the error of a plan this much behind the best counts 1/e
constexpr double kSmallError = 0.04;
// The weight of the errors among a problem's plans, and of their common one, which other back ends' estimates
// meet.
constexpr double kRelativeError = 1.5;
constexpr double kCommonError = 0.1;
constexpr double kCommonErrorAlone = 2;  // of a call with no neighbours, whose time is all its own
constexpr double kInertia = 1e-4;

struct Target {
  const Problem* problem;
  double scale_us;  // between the GEMM's time and the mean in its case, since users wait for the sum
  std::vector<const TimedPlan*> plans{};
  std::vector<double> weights{};  // of their errors; the sum is 1
};

// Beside skinny kernels, a Hopper kernel's time is not what it is among its like.
std::vector<Target> targets_of(std::span<const Problem> problems) {
  std::vector<Target> targets;
  for (const std::span<const Problem> parts : by_case(problems)) {
    double mean_us = 0;
    for (const Problem& part : parts) mean_us += part.best_us() / static_cast<double>(parts.size());
    for (const Problem& part : parts) {
      if (!part.plans.front().launch) continue;
      const double best_us = part.best_us();
      Target& target = targets.emplace_back(Target{&part, std::sqrt(best_us * mean_us) + kNoiseUs});
      for (const TimedPlan& plan : part.plans) {
        if (!plan.launch) continue;
        target.plans.push_back(&plan);
        target.weights.push_back(std::exp((best_us - plan.us) / (kNearness * target.scale_us)));
      }
      const double sum = std::reduce(target.weights.begin(), target.weights.end());
      for (double& weight : target.weights) weight /= sum;
    }
  }
  return targets;
}

double loss_of(const Target& target, const Costs& costs) {
  std::vector<double> estimates;
  estimates.reserve(target.plans.size());
  for (const TimedPlan* plan : target.plans)
    estimates.push_back(target.problem->estimate_us(*plan, costs) / target.scale_us);
  const double least = std::ranges::min(estimates);
  const double best = target.problem->best_us() / target.scale_us;
  const auto time = [&](size_t i) { return target.plans[i]->us / target.scale_us; };
  const auto smooth_abs = [](double error) { return std::sqrt(error * error + kSmallError * kSmallError); };

  double chances = 0;
  double regrets = 0;
  double common = 0;
  for (size_t i = 0; i < estimates.size(); ++i) {
    const double chance = std::exp((least - estimates[i]) / kSoftness);
    const double regret = time(i) - best;
    chances += chance;
    regrets += chance * regret * (1 + kLargeRegret * regret);
    common += target.weights[i] * (estimates[i] - time(i));
  }
  double relative = 0;
  for (size_t i = 0; i < estimates.size(); ++i)
    relative += target.weights[i] * smooth_abs(estimates[i] - time(i) - common);
  const Case& one = target.problem->one;
  const bool alone = one.kind != Case::moe && one.tokens > planning::kMostDecodedTokens;
  return regrets / chances + kRelativeError * relative +
         (alone ? kCommonErrorAlone : kCommonError) * smooth_abs(common);
}

double dot(const Vector& x, const Vector& y) {
  return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
}

Vector plus(Vector x, double factor, const Vector& y) {
  for (size_t i = 0; i < kCount; ++i) x[i] += factor * y[i];
  return x;
}

// From the origin.
Vector minimum_of(const std::function<double(const Vector&)>& function, int iterations) {
  constexpr double kNudge = 1e-6;
  constexpr double kLeastLength = 1e-4;
  const auto gradient_at = [&](const Vector& x, double value) {
    Vector gradient;
    for (size_t i = 0; i < kCount; ++i) {
      Vector near = x;
      near[i] += kNudge;
      gradient[i] = (function(near) - value) / kNudge;
    }
    return gradient;
  };
  std::array<Vector, kCount> inverse{};  // of the Hessian
  for (size_t i = 0; i < kCount; ++i) inverse[i][i] = 10;
  const auto times_inverse = [&](const Vector& x) {
    Vector product;
    std::ranges::transform(inverse, product.begin(), [&](const Vector& row) { return dot(row, x); });
    return product;
  };

  Vector x{};
  double value = function(x);
  Vector gradient = gradient_at(x, value);
  for (int iteration = 0; iteration < iterations; ++iteration) {
    const Vector ascent = times_inverse(gradient);
    double length = std::min(1.0, 1 / std::sqrt(dot(ascent, ascent)));
    while (length > kLeastLength && !(function(plus(x, -length, ascent)) < value)) length /= 2;
    if (length <= kLeastLength) break;
    const Vector step = plus({}, -length, ascent);
    x = plus(x, 1, step);
    value = function(x);
    const Vector change = plus(gradient_at(x, value), -1, gradient);
    gradient = plus(gradient, 1, change);
    const double curvature = dot(step, change);
    if (curvature <= 0) continue;
    const Vector moved = times_inverse(change);
    for (size_t i = 0; i < kCount; ++i) {
      const double along_step = (step[i] * (1 + dot(change, moved) / curvature) - moved[i]) / curvature;
      inverse[i] = plus(plus(inverse[i], along_step, step), -step[i] / curvature, moved);
    }
  }
  return x;
}

}  // namespace

Costs fit(std::span<const Problem> problems, const Costs& start, int iterations) {
  const std::vector<Target> targets = targets_of(problems);
  if (targets.empty())
    throw bench::BadInput("the sweeps have no GEMM for which the planner chooses a Hopper kernel");
  const auto costs_at = [&](const Vector& logarithms) {
    auto values = std::bit_cast<Vector>(start);
    for (size_t i = 0; i < kCount; ++i) values[i] *= std::exp(logarithms[i]);
    return std::bit_cast<Costs>(values);
  };
  const auto loss = [&](const Vector& logarithms) {
    const Costs costs = costs_at(logarithms);
    double sum = 0;
    double weights = 0;
    for (const Target& target : targets) {
      sum += target.problem->weight * loss_of(target, costs);
      weights += target.problem->weight;
    }
    return sum / weights + kInertia * dot(logarithms, logarithms);
  };
  return costs_at(minimum_of(loss, iterations));
}

std::string with_values(const std::string& header, const Costs& costs) {
  const std::regex declaration(R"((\n  double \w+ = )[^;]+)");
  const std::vector<std::smatch> matches(std::sregex_iterator(header.begin(), header.end(), declaration), {});
  if (matches.size() != kCount)
    throw bench::BadInput(
        fmt::format("the header has {} constants, and this build {}", matches.size(), kCount));
  const auto values = std::bit_cast<Vector>(costs);
  std::string text;
  for (size_t i = 0; i < kCount; ++i) {
    const double rounded = std::stod(fmt::format("{:.3g}", values[i]));
    text += fmt::format("{}{}{}", matches[i].prefix().str(), matches[i].str(1), rounded);
  }
  return text + matches.back().suffix().str();
}

}  // namespace lowmm::tune
