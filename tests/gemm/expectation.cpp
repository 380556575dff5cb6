#include "gemm/expectation.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/cpu.hpp"
#include "reference/reference.hpp"
#include "support/call.hpp"
#include "support/dot.hpp"
#include "support/suite.hpp"

namespace lowmm::test {

float sum_error(const GemmCase& problem, Device device) {
  const float fp32_error = static_cast<float>(problem.k + 16) * 0x1p-23F;
  const Kernel kernel = Kernel::parse(problem.kernel);
  const DType a = kernel.a.element;
  // Each operand may be cut to 10 fraction bits.
  if (kernel.math == Math::tf32) return fp32_error + 0x1p-9F + (bit_width(a) == 16 ? unit_roundoff(a) : 0);
  // FP8 tensor cores align their terms to about 14 bits. They also take INT4 and MXFP4 weights, and MXFP4 as
  // both operands.
  const DType w = kernel.w.element;
  if ((core::is_fp8(a) && (core::is_fp8(w) || w == DType::i4 || kernel.w.name() == "mxfp4")) ||
      problem.kernel == "mxfp4")
    return fp32_error + (device == kGpu ? 0x1p-10F : 0);
  // A dequantized weight may be rounded to the activations' type.
  return fp32_error + (bit_width(a) == 16 && a != kernel.w.element ? unit_roundoff(a) : 0);
}

double most_relative_error(const GemmCase& problem) {
  if (problem.out_type == DType::f32 && (problem.kernel == "fp32" || problem.kernel == "fp32:int4_g128"))
    return 1e-5;
  return 4e-3 * (problem.fast_accum ? std::max(1.0, std::sqrt(static_cast<double>(problem.k) / 8192)) : 1.0);
}

HostMatrix::HostMatrix(const OwnedOperand& operand, int64_t rows)
    : values(operand.values()), norms(operand.elements().rows()) {
  const int64_t k = operand.elements().columns();
  // A kernel may accumulate the offsets separately, so its error follows them even where they cancel the
  // rest.
  float offsets_norm = 0;
  for (const float offset : operand.offsets())
    offsets_norm = std::max(offsets_norm, std::abs(offset) * std::sqrt(static_cast<float>(k)));
  for (int64_t row = 0; row < std::ssize(norms); ++row) {
    const float* first = values.data() + row * k;
    norms[row] = static_cast<float>(std::sqrt(dot(first, first, k))) + 2 * offsets_norm;
  }
  matrix.elements = {values.data(), DType::f32, std::ssize(norms) > rows ? rows * k : 0, k, 1};
}

Expectation::Expectation(const Rig& rig) : rig_(&rig) {
  const GemmCase& problem = rig.problem();
  const int64_t m = problem.m;
  const int64_t n = problem.n;
  const int64_t batch = std::max<int64_t>(problem.batch, 1);
  const HostMatrix a(rig.a(), m);
  const HostMatrix w(rig.w(), n);
  values_.resize(batch * m * n);
  const core::Output sums{.values = {values_.data(), DType::f32, m * n, n, 1}, .bias = {}};
  // Small GEMMs take less time than waking threads does.
  const int threads = m * n * problem.k < (1 << 22) ? 1 : std::min(cpu::device_model(0).processors, 8);
  reference::gemm({batch, m, n, problem.k, a.matrix, w.matrix, sums, false, kCpu}, threads);

  rig.reset_out();
  const std::vector<float> before = problem.accumulate ? rig.out().values() : std::vector<float>();
  const std::vector<float> bias = rig.bias().values();
  const float per_norm = sum_error(problem, rig.out().view().device);
  const float rounding = 1.01F * unit_roundoff(problem.out_type);
  bounds_.resize(values_.size());
  for (int64_t row = 0; row < batch * m; ++row) {
    const float a_norm = a.norms[row % std::ssize(a.norms)];
    const float* w_norms = &w.norms[row / m * n % std::ssize(w.norms)];
    const float* bias_row = bias.empty() ? nullptr : &bias[row / m * n % std::ssize(bias)];
    for (int64_t column = 0, i = row * n; column < n; ++column, ++i) {
      const float offset = bias_row == nullptr ? 0 : bias_row[column];
      const float old = before.empty() ? 0 : before[i];
      values_[i] += offset + old;
      // The last term is half of FP16's smallest step.
      bounds_[i] = per_norm * a_norm * w_norms[column] + 0x1p-21F * (std::abs(offset) + std::abs(old)) +
                   rounding * std::abs(values_[i]) + 0x1p-25F;
    }
  }
}

testing::AssertionResult Expectation::met_by(const Bytes& image) {
  const auto same_bits = [&](const Bytes& other) {
    return std::memcmp(other.data(), image.data(), image.size()) == 0;
  };
  if (std::ranges::any_of(accepted_, same_bits)) return testing::AssertionSuccess();

  const std::vector<float> actual = rig_->out().values(image);
  Mismatches wrong(rig_->problem().n);
  double error_squares = 0;
  double value_squares = 0;
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    const float error = std::abs(actual[i] - values_[i]);
    if (std::isnan(error) || error > bounds_[i]) wrong.add(i, actual[i], values_[i]);
    error_squares += error * error;
    value_squares += values_[i] * values_[i];
  }
  if (testing::AssertionResult result = wrong.result(actual.size()); !result) return result;
  if (!rig_->out().only_elements_written(image))
    return testing::AssertionFailure() << "a write beside the output";
  // The relative error of only a few elements is mostly noise.
  const double relative_error = std::sqrt(error_squares / value_squares);
  if (actual.size() >= 128 && relative_error > most_relative_error(rig_->problem())) {
    return testing::AssertionFailure() << "the relative L2 error is " << relative_error;
  }
  accepted_.push_back(image);
  return testing::AssertionSuccess();
}

testing::AssertionResult Expectation::met_under(const Plan* plan) {
  const std::string label =
      text(rig_->problem()) + " | " +
      (plan != nullptr ? *plan : lowmm::plan(rig_->gemm(), {}, rig_->context())).describe();
  return labelled(label, [&] { return met_by(rig_->run(plan)); });
}

}  // namespace lowmm::test
