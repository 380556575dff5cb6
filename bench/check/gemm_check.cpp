#include "check/gemm_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "check/sampled_rows.hpp"
#include "reference/reference.hpp"

namespace lowmm::bench {
namespace {

// About a million weights, so that the reference takes milliseconds. A huge K gets fewer rows too.
int64_t sample_count(int64_t k, int64_t least, int64_t most) {
  return k > (1 << 18) ? 4 : std::clamp((1 << 20) / k, least, most);
}

}  // namespace

double rounding_error(DType output, double value) {
  if (output == DType::f16) return std::max(std::abs(value) * 0x1p-11, 0x1p-25);
  return std::abs(value) * (output == DType::bf16 ? 0x1p-8 : 0x1p-24);
}

double error_limit(DType output, int64_t k, const GemmOptions& options) {
  const auto growth_past = [k](double length) {
    return std::max(1.0, std::sqrt(static_cast<double>(k) / length));
  };
  if (options.fast_accum) return 4e-3 * growth_past(8192);
  return output == DType::f32 && options.math == Math::full ? 1e-5 * growth_past(65536) : 4e-3;
}

double layer_error_limit(const Kernel& kernel) {
  switch (kernel.a.element) {
    case DType::f32: return kernel.math == Math::full && kernel.w.element == DType::f32 ? 1e-4 : 8e-3;
    case DType::e4m3:
    case DType::i8: return 0.09;
    case DType::e5m2: return 0.18;
    case DType::e2m1: return 0.38;
    case DType::i4: return 0.7;
    default: return 0.012;
  }
}

GemmCheck::GemmCheck(Machine& machine, const Shape& shape, const Operand& a, const Operand& w)
    : machine_(machine),
      shape_(shape),
      batches_(pick(shape.batch, 3)),
      rows_(pick(shape.m, sample_count(shape.k, 24, 24))),
      columns_(pick(shape.n, sample_count(shape.k, 64, 256))) {
  for (const int64_t batch : batches_) {
    for (const int64_t row : rows_) {
      for (const int64_t column : columns_) elements_.push_back((batch * shape.m + row) * shape.n + column);
    }
  }
  unquantized_ = multiply(a, w);
}

SampledOutput multiply_rows(const std::vector<double>& a_rows, const std::vector<double>& w_rows, int64_t k,
                            int64_t batches) {
  const int64_t rows = std::ssize(a_rows) / k / batches;
  const int64_t lines = std::ssize(w_rows) / k;
  const int64_t columns = lines / batches;
  std::vector<double> a_squares;
  for (size_t start = 0; start < a_rows.size(); start += k) {
    a_squares.push_back(dot(&a_rows[start], &a_rows[start], k));
  }
  SampledOutput output{std::vector<double>(rows * lines), std::vector<double>(rows * lines)};
#pragma omp parallel for
  for (int64_t line = 0; line < lines; ++line) {
    const double* weights = &w_rows[line * k];
    const double w_square = dot(weights, weights, k);
    const int64_t first_row = line / columns * rows;
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      const int64_t index = row * columns + line % columns;
      output.values[index] = dot(&a_rows[row * k], weights, k);
      output.typical[index] = std::sqrt(a_squares[row] * w_square / static_cast<double>(k));
    }
  }
  return output;
}

std::string why_not_finite(Machine& machine, const View& out) {
  const auto count = static_cast<int64_t>(dense_bytes(DType::i8, out.shape));
  const int64_t bad = machine.count_non_finite(out.data, out.type, count);
  return bad == 0 ? "" : fmt::format("{} of {} outputs are unwritten or not finite", bad, count);
}

SampledOutput GemmCheck::multiply(const Operand& a, const Operand& w) const {
  return multiply_rows(dequantized_rows(machine_, a, batches_, rows_),
                       dequantized_rows(machine_, w, batches_, columns_), shape_.k, std::ssize(batches_));
}

Verdict GemmCheck::judge(const View& out, const SampledOutput& expected, const GemmOptions& options) const {
  if (const std::string fault = why_not_finite(machine_, out); !fault.empty()) return {.fault = fault};
  const std::vector<std::byte> fetched = machine_.gather(out.data, dense_bytes(out.type, {1}), elements_);
  std::vector<double> values(elements_.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = reference::decode(fetched.data(), out.type, i);
  return judge_values(values, out.type, expected, error_limit(out.type, shape_.k, options));
}

Verdict GemmCheck::judge_int32_acc(const void* acc, const Operand& a, const Operand& w,
                                   const SampledOutput& expected) const {
  const auto scales_of = [this](const Operand& operand, bool weights) {
    std::vector<int64_t> indices;
    for (const int64_t element : elements_) {
      const int64_t batch = element / shape_.n / shape_.m;
      const int64_t row = weights ? batch * shape_.n + element % shape_.n : element / shape_.n;
      indices.push_back(operand.format.block_rows == 0 ? batch : row);
    }
    return machine_.gather(operand.scales.data, sizeof(float), indices);
  };
  const std::vector<std::byte> a_scales = scales_of(a, false);
  const std::vector<std::byte> w_scales = scales_of(w, true);
  const std::vector<std::byte> fetched = machine_.gather(acc, sizeof(int32_t), elements_);
  std::vector<double> values(elements_.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    int32_t sum = 0;
    std::memcpy(&sum, &fetched[i * sizeof(sum)], sizeof(sum));
    values[i] = sum * reference::decode(a_scales.data(), DType::f32, i) *
                reference::decode(w_scales.data(), DType::f32, i);
  }
  return judge_values(values, DType::f32, expected, error_limit(DType::f32, shape_.k, {}));
}

Verdict GemmCheck::judge_values(const std::vector<double>& values, DType type, const SampledOutput& expected,
                                double limit) const {
  return judge_samples(values, type, expected, unquantized_, limit, [this](size_t i) {
    const int64_t row = elements_[i] / shape_.n;
    return fmt::format("{}{}, {}", shape_.batch == 1 ? "" : fmt::format("{}, ", row / shape_.m),
                       row % shape_.m, elements_[i] % shape_.n);
  });
}

Verdict judge_samples(const std::vector<double>& values, DType type, const SampledOutput& expected,
                      const SampledOutput& unquantized, double limit,
                      const std::function<std::string(size_t sample)>& indices_of) {
  // Accumulation errors are close to normal, so no correct element is off by this many times the L2 limit.
  constexpr double kElementSlack = 12;

  Verdict verdict;
  double error_square = 0;
  double expected_square = 0;
  double allowed_square = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const double right = expected.values[i];
    const double error = std::abs(values[i] - right);
    const double rounding = rounding_error(type, right);
    error_square += error * error;
    expected_square += right * right;
    allowed_square += std::pow(std::max(limit * expected.typical[i], rounding_error(type, 0)), 2);
    if (verdict.fault.empty() && !(error <= rounding + kElementSlack * limit * expected.typical[i])) {
      verdict.fault = fmt::format("out[{}] is {:.6g}, not {:.6g}", indices_of(i), values[i], right);
    }
  }
  const double kernel_error = error_square == 0 ? 0 : std::sqrt(error_square / expected_square);
  // A few outputs can all be small by chance, so the error is then relative to their typical magnitude.
  if (verdict.fault.empty() && kernel_error > limit && error_square > allowed_square) {
    verdict.fault =
        fmt::format("the relative error is {:.2e}, over the limit of {:.2e}", kernel_error, limit);
  }
  const Noise noise = noise_of(values, unquantized.values);
  verdict.accuracy = {kernel_error, noise.sqnr_db, noise.mean_squared_error};
  return verdict;
}

}  // namespace lowmm::bench
