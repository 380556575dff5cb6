#include "linear/prologue.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "support/nearest_code.hpp"
#include "support/random.hpp"

namespace lowmm::test {

std::string text(const PrologueCase& problem) {
  constexpr std::array kValues{"", " zero_rows", " outliers"};
  std::string result = kValues.at(static_cast<int>(problem.values));
  if (problem.x_type != DType::none) result += fmt::format(" x={}", name(problem.x_type));
  if (problem.gain_type != DType::none)
    result += fmt::format(" norm={}+{} eps={}", name(problem.gain_type), problem.gain_offset, problem.eps);
  return result + (problem.input_scale ? " input_scale" : "") + text("gain", problem.gain);
}

Pattern token_values(Values values, int64_t k, uint64_t seed) {
  return [=, random = Random(seed)](int64_t row, int64_t column) mutable {
    if (values == Values::zero_rows && row % 3 == 0) return 0.0F;
    // The first row's outlier comes last, after a kernel has seen all the small values.
    if (values == Values::outliers && row % 3 != 1 && column == (k - 1 + 977 * row) % k)
      return row % 2 == 0 ? 1e4F : -1e4F;
    return random.normal() * (0.6F + 0.2F * static_cast<float>(row % 5));
  };
}

bool takes_input_scale(const Format& format) {
  return format.scaled && !format.offset && format.narrow_scale != DType::e8m0;
}

PrologueRig::PrologueRig(const PrologueCase& problem, Device device, const Format& format, int64_t k)
    : problem_(problem),
      format_(format),
      k_(k),
      gain_(device, problem.gain_type, {problem.gain_type == DType::none ? 0 : k}, problem.gain),
      scale_(device, DType::f32, {}) {
  const auto [low, high] = problem.values == Values::outliers ? std::pair(7.0F, 9.0F) : std::pair(0.5F, 1.5F);
  gain_.fill([=, random = Random(k)](int64_t /*row*/, int64_t /*column*/) mutable {
    return random.between(low, high) - problem.gain_offset;
  });
  // Calibrated for an amax of 4.7, which a few values pass.
  if (problem.input_scale)
    scale_.fill(
        constant(4.7F / static_cast<float>(largest_value(format.element)) / (format.global ? 448 : 1)));
}

RmsNorm PrologueRig::norm() const {
  if (problem_.gain_type == DType::none) return {};
  return {gain_.view(), problem_.eps, problem_.gain_offset};
}

void PrologueRig::normalize(std::vector<float>& x) const {
  const std::vector<float> gain = gain_.values();
  for (auto row = x.begin(); row != x.end(); row += k_) {
    double squares = 0;
    for (int64_t i = 0; i < k_; ++i) squares += double{row[i]} * row[i];
    const double rms = std::sqrt(squares / static_cast<double>(k_) + problem_.eps);
    for (int64_t i = 0; i < k_; ++i)
      row[i] = static_cast<float>(row[i] / rms * (double{gain[i]} + problem_.gain_offset));
  }
}

// Each block's amax grows by `nudge` and its other values by twice that, so all move against their scale.
std::vector<float> PrologueRig::quantized(const std::vector<float>& rows, float nudge) const {
  const Dims shape{std::ssize(rows) / k_, k_};
  const OwnedOperand out(kCpu, format_, shape);
  std::vector<float> nudged = rows;
  if (nudge != 0) {
    std::vector<float> amax(out.scales().rows() * out.scales().columns());
    std::vector<float*> amax_of(rows.size());
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      amax_of[i] = &amax[out.block_of(i / k_, i % k_)];
      *amax_of[i] = std::max(*amax_of[i], std::abs(rows[i]));
    }
    for (size_t i = 0; i < rows.size(); ++i)
      nudged[i] *= 1 + (std::abs(rows[i]) == *amax_of[i] ? nudge : 2 * nudge);
  }
  const std::vector<float> scale = scale_.values();
  QuantizeOptions options;
  if (problem_.input_scale)
    (format_.global ? options.global_scale : options.scale) = {scale.data(), DType::f32};
  quantize_guarded({nudged.data(), DType::f32, shape}, out.operand(), options, 1);
  return out.values();
}

Tokens PrologueRig::tokens_of(std::vector<float> x) const {
  constexpr float kNudge = 0x1p-18F;
  const bool has_norm = problem_.gain_type != DType::none;
  std::vector<float> leeway(x.size());
  if (has_norm) normalize(x);
  if (!format_.scaled || problem_.x_type == DType::none || x.empty())
    return {std::move(x), std::move(leeway)};
  Tokens tokens{quantized(x, 0), std::move(leeway)};
  // Without a norm, the codes are just those of quantize().
  if (!has_norm) return tokens;
  for (const float nudge : {-kNudge, kNudge}) {
    const std::vector<float> moved = quantized(x, nudge);
    for (size_t i = 0; i < x.size(); ++i)
      tokens.leeway[i] = std::max(tokens.leeway[i], std::abs(moved[i] - tokens.values[i]));
  }
  return tokens;
}

}  // namespace lowmm::test
