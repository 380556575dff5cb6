#include "check/projection_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "check/sampled_rows.hpp"

namespace lowmm::bench {
namespace {

double function_of(Activation::Kind kind, double x) {
  switch (kind) {
    case Activation::none: return x;
    case Activation::relu2: return x * std::max(x, 0.0);
    case Activation::gelu:
    case Activation::gelu_mul: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case Activation::gelu_tanh:
    case Activation::gelu_tanh_mul:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    default: return x / (1 + std::exp(-x));
  }
}

}  // namespace

double activate(const Activation& act, double gate, double up) {
  if (act.kind == Activation::silu_mul_clamped || act.kind == Activation::swiglu_oai) {
    gate = std::min<double>(gate, act.limit);
    up = std::clamp<double>(up, -act.limit, act.limit);
  }
  if (act.kind == Activation::swiglu_oai) return gate / (1 + std::exp(-act.alpha * gate)) * (up + 1);
  return function_of(act.kind, gate) * (act.gated() ? up : 1);
}

Verdict judge_output(Machine& machine, const ProjectionValues& values, const std::vector<int64_t>& tokens,
                     const std::vector<int64_t>& columns, SampledOutput expected,
                     const SampledOutput& unquantized, double limit) {
  if (const std::string fault = why_not_finite(machine, values.out); !fault.empty()) return {.fault = fault};
  const auto sample = [&](const View& matrix) {
    const std::vector<double> rows = dequantized_rows(machine, {matrix}, tokens);
    std::vector<double> picked;
    for (size_t start = 0; start < rows.size(); start += matrix.shape[1]) {
      for (const int64_t column : columns) picked.push_back(rows[start + column]);
    }
    return picked;
  };
  std::vector<double> out = sample(values.out);
  // The residual is taken out, since a large one would hide the GEMM's errors. Its rounding stays in.
  const std::vector<double> residual =
      values.residual.data != nullptr ? sample(values.residual) : std::vector<double>{};
  for (size_t i = 0; i < residual.size(); ++i) {
    expected.typical[i] = std::hypot(expected.typical[i], rounding_error(values.out.type, out[i]) / limit);
    out[i] -= residual[i];
  }
  return judge_samples(out, values.out.type, expected, unquantized, limit, [&](size_t i) {
    return fmt::format("{}, {}", tokens[i / columns.size()], columns[i % columns.size()]);
  });
}

ProjectionCheck::ProjectionCheck(Machine& machine, const Projection& projection, int64_t tokens,
                                 const Kernel& kernel)
    : machine_(machine),
      projection_(projection),
      limit_(layer_error_limit(kernel)),
      tokens_(pick(tokens, 16)),
      columns_(pick(projection.outputs(), 128)) {}

void ProjectionCheck::add_weights(const Operand& stored, const Operand& unquantized) {
  const int64_t count = stored.data.shape[0];
  std::vector<int64_t> rows;
  for (int64_t half = 0; half < projection_.n(); half += projection_.outputs()) {
    for (const int64_t column : columns_) {
      if (const int64_t row = half + column - rows_added_; row >= 0 && row < count) rows.push_back(row);
    }
  }
  rows_added_ += count;
  if (rows.empty()) return;
  std::ranges::copy(dequantized_rows(machine_, stored, rows), std::back_inserter(stored_));
  std::ranges::copy(dequantized_rows(machine_, unquantized, rows), std::back_inserter(unquantized_));
}

std::vector<double> ProjectionCheck::inputs(const ProjectionValues& values) const {
  const int64_t k = projection_.k;
  const View& weight = values.norm.weight;
  const std::vector<double> gain = projection_.norm
                                       ? dequantized_rows(machine_, {{weight.data, weight.type, {1, k}}}, {0})
                                       : std::vector<double>(k, 1);
  const std::vector<double> rows = dequantized_rows(machine_, {values.x}, tokens_);
  std::vector<double> result;
  for (size_t start = 0; start < rows.size(); start += values.x.shape[1]) {
    const double* x = &rows[start];
    const double mean_square = dot(x, x, k) / static_cast<double>(k);
    const double rms = projection_.norm ? std::sqrt(mean_square + values.norm.eps) : 1;
    for (int64_t i = 0; i < k; ++i) result.push_back(x[i] * gain[i] / rms);
  }
  return result;
}

SampledOutput ProjectionCheck::activated(const SampledOutput& sums) const {
  const bool gated = projection_.act.gated();
  const size_t columns = columns_.size();
  SampledOutput output;
  for (size_t start = 0; start < sums.values.size(); start += (gated ? 2 : 1) * columns) {
    for (size_t i = start; i < start + columns; ++i) {
      const double up = gated ? sums.values[i + columns] : 1;
      output.values.push_back(activate(projection_.act, sums.values[i], up));
      // An activation magnifies the errors of large sums.
      const bool linear = projection_.act.kind == Activation::none;
      output.typical.push_back(sums.typical[i] * (linear ? 1 : std::hypot(sums.values[i], up)));
    }
  }
  return output;
}

Verdict ProjectionCheck::judge(const ProjectionValues& values) const {
  const std::vector<double> x = inputs(values);
  return judge_output(machine_, values, tokens_, columns_,
                      activated(multiply_rows(x, stored_, projection_.k)),
                      activated(multiply_rows(x, unquantized_, projection_.k)), limit_);
}

}  // namespace lowmm::bench
