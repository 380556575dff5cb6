#include "linear/expectation.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "gemm/expectation.hpp"
#include "support/activation.hpp"
#include "support/call.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

double dot(const float* x, const float* y, int64_t count) {
  return std::transform_reduce(x, x + count, y, 0.0, std::plus(), [](double a, double b) { return a * b; });
}

// The error of the tokens themselves, relatively: of FP32's norm, and of a cast to the GEMM's type.
double token_error(const LinearCase& problem) {
  const Format format = Kernel::parse(problem.gemm.kernel).a;
  const bool has_norm = problem.prologue.gain_type != DType::none;
  const bool casts = problem.prologue.x_type != DType::none && problem.prologue.x_type != format.element;
  return (has_norm ? 0x1p-18 : 0) +
         (!format.scaled && (has_norm || casts) ? unit_roundoff(format.element) : 0);
}

}  // namespace

std::vector<LinearExpectation::Element> LinearExpectation::accumulators_of(const LinearRig& rig) {
  const GemmCase& gemm = rig.problem().gemm;
  const int64_t k = gemm.k;
  const Tokens tokens = rig.prologue().tokens_of(rig.x().values());
  const HostMatrix w(rig.w(), gemm.n);
  const std::vector<float> bias = rig.bias().values();
  const double per_norm = sum_error(gemm, rig.out().view().device) + token_error(rig.problem());
  std::vector<Element> result(gemm.m * gemm.n);
  for (int64_t row = 0; row < gemm.m; ++row) {
    const float* token = tokens.values.data() + row * k;
    const float* leeway = tokens.leeway.data() + row * k;
    const double norm = std::sqrt(dot(token, token, k));
    std::vector<int64_t> near_ties;
    for (int64_t i = 0; i < k; ++i) {
      if (leeway[i] > 0x1p-12F * std::abs(token[i])) near_ties.push_back(i);
    }
    for (int64_t column = 0; column < gemm.n; ++column) {
      const float* weights = w.values.data() + column * k;
      const double offset = bias.empty() ? 0 : bias[column];
      Element& element = result[row * gemm.n + column];
      element.value = dot(token, weights, k) + offset;
      element.bound = per_norm * norm * w.norms[column] + 0x1p-21 * std::abs(offset);
      for (const int64_t i : near_ties) element.leeway += leeway[i] * std::abs(weights[i]);
    }
  }
  return result;
}

LinearExpectation::Element LinearExpectation::activated(const Activation& act, const Element& gate,
                                                        const Element& up) {
  if (act.kind == Activation::none) return gate;
  const double first = function_of(act, gate.value);
  const double second = up_factor(act, up.value);
  // No SiLU or GELU is steeper than 1.13.
  const double slope =
      act.kind == Activation::relu2 ? 2 * (std::abs(gate.value) + gate.bound + gate.leeway) : 1.13;
  const auto moved_by = [&](double gate_error, double up_error) {
    return slope * gate_error * (std::abs(second) + up.bound + up.leeway) + std::abs(first) * up_error;
  };
  // The function's own error in FP32 counts as one of its argument.
  return {first * second, moved_by(gate.bound + 0x1p-19 * std::abs(gate.value), up.bound),
          moved_by(gate.leeway, up.leeway)};
}

LinearExpectation::LinearExpectation(const LinearRig& rig) : rig_(&rig) {
  const LinearCase& problem = rig.problem();
  const Activation& act = problem.act;
  const int64_t outputs = problem.outputs();
  const std::vector<Element> accumulators = accumulators_of(rig);
  const std::vector<float> residual = rig.residual().values();
  const double rounding = 1.01 * unit_roundoff(problem.gemm.out_type);
  for (int64_t row = 0; row < problem.gemm.m; ++row) {
    for (int64_t column = 0; column < outputs; ++column) {
      const Element* gate = &accumulators[row * problem.gemm.n + (act.interleaved ? 2 * column : column)];
      Element element = activated(act, *gate, act.gated() ? gate[act.interleaved ? 1 : outputs] : Element{});
      const double added = residual.empty() ? 0 : residual[elements_.size()];
      element.value += added;
      // The last term is half of FP16's smallest step.
      element.bound += 0x1p-21 * std::abs(added) +
                       rounding * (std::abs(element.value) + element.bound + element.leeway) + 0x1p-25;
      elements_.push_back(element);
    }
  }
}

testing::AssertionResult LinearExpectation::met_by(const Bytes& image) {
  const auto same_bits = [&](const Bytes& other) {
    return image.empty() || std::memcmp(other.data(), image.data(), image.size()) == 0;
  };
  if (std::ranges::any_of(accepted_, same_bits)) return testing::AssertionSuccess();

  const GemmCase& gemm = rig_->problem().gemm;
  const std::vector<float> actual = rig_->out().values(image);
  Mismatches wrong(rig_->problem().outputs());
  double error_squares = 0;
  double value_squares = 0;
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    const auto [value, bound, leeway] = elements_[i];
    const double error = std::abs(actual[i] - value) - leeway;
    if (std::isnan(error) || error > bound) wrong.add(i, actual[i], value);
    if (error > 0) error_squares += error * error;
    value_squares += value * value;
  }
  if (testing::AssertionResult result = wrong.result(actual.size()); !result) return result;
  if (!rig_->out().only_elements_written(image))
    return testing::AssertionFailure() << "a write beside the output";
  // Activated values have heavy tails, so the relative error of a small sample strays from that of many.
  const auto samples = static_cast<double>(std::min(std::ssize(actual), gemm.m * gemm.k));
  const double relative_error = std::sqrt(error_squares / value_squares);
  if (samples >= 64 && relative_error > most_relative_error(gemm) * (1 + 8 / std::sqrt(samples)))
    return testing::AssertionFailure() << "the relative L2 error is " << relative_error;
  accepted_.push_back(image);
  return testing::AssertionSuccess();
}

testing::AssertionResult LinearExpectation::met_under(const Plan* plan) {
  const std::string label =
      text(rig_->problem()) + " | " +
      (plan != nullptr ? *plan : linear_plan(rig_->linear(), {}, rig_->context())).describe();
  return labelled(label, [&] { return met_by(rig_->run(plan)); });
}

}  // namespace lowmm::test
