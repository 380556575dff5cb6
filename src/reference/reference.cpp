#include "reference/reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

namespace lowmm::reference {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

int code_at(const void* data, int bits, int64_t index) {
  if (bits == 16) return static_cast<const uint16_t*>(data)[index];
  if (bits == 8) return static_cast<const uint8_t*>(data)[index];
  const int pair = static_cast<const uint8_t*>(data)[index / 2];
  return index % 2 == 0 ? pair % 16 : pair / 16;
}

// A sign, a biased exponent and a fraction, read as the textbook defines them.
struct SmallFloat {
  int exponent_bits;
  int fraction_bits;
  enum : uint8_t { infinity_and_nan, one_nan, numbers } top;  // what the top exponent holds

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  int sign_bit() const { return 1 << (exponent_bits + fraction_bits); }
  int top_exponent_code() const { return sign_bit() - (1 << fraction_bits); }
};

SmallFloat layout_of(DType type) {
  switch (type) {
    case DType::bf16: return {8, 7, SmallFloat::infinity_and_nan};
    case DType::f16: return {5, 10, SmallFloat::infinity_and_nan};
    case DType::e5m2: return {5, 2, SmallFloat::infinity_and_nan};
    case DType::e2m1: return {2, 1, SmallFloat::numbers};
    default: return {4, 3, SmallFloat::one_nan};
  }
}

double magnitude_of(int code, const SmallFloat& layout) {
  if (layout.top == SmallFloat::infinity_and_nan && code >= layout.top_exponent_code()) {
    return code == layout.top_exponent_code() ? HUGE_VAL : kNan;
  }
  if (layout.top == SmallFloat::one_nan && code == layout.sign_bit() - 1) return kNan;
  const int one = 1 << layout.fraction_bits;
  const int exponent = code / one;
  const int significand = code % one + (exponent == 0 ? 0 : one);
  return std::ldexp(significand, std::max(exponent, 1) - layout.bias() - layout.fraction_bits);
}

// Rounds straight from FP64, since going through FP32 would round twice.
uint16_t nearest_code(double value, const SmallFloat& layout) {
  if (std::isnan(value)) return static_cast<uint16_t>(layout.sign_bit() - 1);
  int code = layout.top_exponent_code();
  const int exponent = std::max(value == 0 ? -layout.bias() : std::ilogb(value), 1 - layout.bias());
  if (exponent <= layout.bias()) {
    // The leading one, and any carry out of the fraction, add to the exponent field.
    const double significand = std::nearbyint(std::ldexp(std::abs(value), layout.fraction_bits - exponent));
    code = ((exponent + layout.bias() - 1) << layout.fraction_bits) + static_cast<int>(significand);
  }
  return static_cast<uint16_t>(code + (std::signbit(value) ? layout.sign_bit() : 0));
}

constexpr int64_t kBlockRows = 64;  // rows of A that share one dequantization of W

void multiply_band(const core::GemmProblem& problem, int64_t batch, int64_t first_row, int threads) {
  const int64_t rows = std::min(kBlockRows, problem.m - first_row);
  std::vector<double> a_rows(problem.k * rows);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t k = 0; k < problem.k; ++k)
      a_rows[k * rows + row] = value(problem.a, batch, first_row + row, k);
  }
#pragma omp parallel for num_threads(threads)
  for (int64_t column = 0; column < problem.n; ++column) {
    std::array<double, kBlockRows> sums{};
    for (int64_t k = 0; k < problem.k; ++k) {
      const double weight = value(problem.w, batch, column, k);
      for (int64_t row = 0; row < rows; ++row) sums[row] += a_rows[k * rows + row] * weight;
    }
    for (int64_t row = 0; row < rows; ++row) finish(problem.out, batch, first_row + row, column, sums[row]);
  }
}

}  // namespace

double decode(const void* data, DType type, int64_t index) {
  if (type == DType::f32) return static_cast<const float*>(data)[index];
  const int code = code_at(data, bit_width(type), index);
  const int codes = 1 << bit_width(type);
  if (type == DType::i4 || type == DType::i8) return code < codes / 2 ? code : code - codes;
  if (type == DType::e8m0) return code == 255 ? kNan : std::ldexp(1.0, code - 127);
  const SmallFloat layout = layout_of(type);
  const double magnitude = magnitude_of(code % layout.sign_bit(), layout);
  return code >= layout.sign_bit() ? -magnitude : magnitude;
}

double value(const core::Matrix& matrix, int64_t batch, int64_t row, int64_t column) {
  const auto entry = [](const core::Array& array, int64_t index) {
    return decode(array.data, array.type, index);
  };
  const uint8_t code = matrix.is_spread() ? matrix.nibble(batch, row, column) : 0;
  double result = matrix.is_spread() ? decode(&code, DType::e2m1, 0)
                                     : entry(matrix.elements, matrix.element_index(batch, row, column));
  if (matrix.scales.present()) result *= entry(matrix.scales, matrix.scale_index(batch, row, column));
  if (matrix.global_scale.present())
    result *= entry(matrix.global_scale, matrix.global_scale.index(batch, 0, 0));
  if (matrix.offsets.present()) result += entry(matrix.offsets, matrix.offset_index(batch, row, column));
  return result;
}

double rounded(double value, DType type) {
  const SmallFloat layout = layout_of(type);
  const int code = nearest_code(value, layout);
  return std::copysign(magnitude_of(code % layout.sign_bit(), layout), value);
}

void finish(const core::Output& out, int64_t batch, int64_t row, int64_t column, double sum) {
  const int64_t index = out.values.index(batch, row, column);
  if (out.bias.present()) sum += decode(out.bias.data, out.bias.type, out.bias.index(batch, 0, column));
  if (out.accumulate) sum += decode(out.addend().data, out.values.type, index);
  if (out.values.type == DType::f32) {
    static_cast<float*>(out.values.data)[index] = static_cast<float>(sum);
  } else {
    static_cast<uint16_t*>(out.values.data)[index] = nearest_code(sum, layout_of(out.values.type));
  }
}

void gemm(const core::GemmProblem& problem, int threads) {
  for (int64_t batch = 0; batch < problem.batch; ++batch) {
    for (int64_t row = 0; row < problem.m; row += kBlockRows) multiply_band(problem, batch, row, threads);
  }
}

}  // namespace lowmm::reference
