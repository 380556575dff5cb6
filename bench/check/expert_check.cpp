#include "check/expert_check.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "check/sampled_rows.hpp"

namespace lowmm::bench {

ExpertCheck::ExpertCheck(Machine& machine, const MoeShape& shape, const Kernel& kernel, Sample sample)
    : machine_(machine),
      shape_(shape),
      kernel_(kernel),
      sample_(std::move(sample)),
      columns_(pick(shape.hidden, 128)) {}

std::vector<double> ExpertCheck::bias(const View& biases, int64_t expert, int64_t width) const {
  return shape_.biases ? dequantized_rows(machine_, {biases}, {expert}) : std::vector<double>(width);
}

std::vector<double> ExpertCheck::activated(const ExpertChoice& choice, const Operand& gate_up) const {
  const int64_t rows = shape_.up_rows();
  const int64_t hidden = shape_.hidden;
  const std::vector<double> w = dequantized_rows(machine_, gate_up, pick(rows, rows));
  std::vector<double> sums = bias(sample_.gate_up_bias, choice.expert, rows);
  for (int64_t row = 0; row < rows; ++row)
    sums[row] += dot(&x_[choice.token * hidden], &w[row * hidden], hidden);
  std::vector<double> result(shape_.intermediate);
  for (int64_t i = 0; i < shape_.intermediate; ++i) {
    result[i] = shape_.act.interleaved ? activate(shape_.act, sums[2 * i], sums[2 * i + 1])
                                       : activate(shape_.act, sums[i], sums[rows - shape_.intermediate + i]);
  }
  return result;
}

SampledOutput ExpertCheck::combined(ExpertMatrices ExpertChoice::* matrices) const {
  constexpr double kLeastMeanSquare = 0.1;  // a short row can be small by luck, though its errors are not
  const int64_t width = shape_.intermediate;
  SampledOutput output{std::vector<double>(sample_.tokens.size() * columns_.size()), {}};
  output.typical = output.values;
  for (const ExpertChoice& choice : sample_.choices) {
    const std::vector<double> row = activated(choice, (choice.*matrices).gate_up);
    const std::vector<double> w = dequantized_rows(machine_, (choice.*matrices).down, columns_);
    const std::vector<double> added = bias(sample_.down_bias, choice.expert, shape_.hidden);
    const double mean_square =
        std::max(dot(row.data(), row.data(), width) / static_cast<double>(width), kLeastMeanSquare);
    for (size_t column = 0; column < columns_.size(); ++column) {
      const double* weights = &w[column * width];
      const size_t sample = choice.token * columns_.size() + column;
      output.values[sample] += choice.weight * (dot(row.data(), weights, width) + added[columns_[column]]);
      output.typical[sample] = std::hypot(
          output.typical[sample], choice.weight * std::sqrt(mean_square * dot(weights, weights, width)));
    }
  }
  return output;
}

Verdict ExpertCheck::judge(const ProjectionValues& values) {
  if (std::vector<double> x = dequantized_rows(machine_, {values.x}, sample_.tokens); x != x_) {
    x_ = std::move(x);
    expected_ = combined(&ExpertChoice::stored);
    unquantized_ = kernel_.w.scaled ? combined(&ExpertChoice::unquantized) : expected_;
  }
  return judge_output(machine_, values, sample_.tokens, columns_, expected_, unquantized_,
                      layer_error_limit(kernel_));
}

}  // namespace lowmm::bench
