#include "reference/reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>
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

// The positions from 0 to `count`, as a list that takes no memory.
struct All {
  int64_t count;

  int64_t size() const { return count; }
  int64_t operator[](int64_t index) const { return index; }
};

// Each group's positions along the axis.
std::vector<std::vector<int64_t>> members_of(const core::GroupRule& rule) {
  std::vector<std::vector<int64_t>> members(rule.count);
  const int64_t extent = rule.extent;
  if (rule.kind == Groups::ids) {
    for (int64_t row = 0; row < extent; ++row) {
      if (rule.values[row] >= 0 && rule.values[row] < rule.count) members[rule.values[row]].push_back(row);
    }
    return members;
  }
  int64_t end = 0;
  for (int group = 0; group < rule.count; ++group) {
    const int64_t begin = rule.kind == Groups::masked ? 0 : end;
    const int64_t given = rule.values[group];
    end = rule.kind == Groups::ends ? std::clamp(given, begin, extent)
                                    : begin + std::clamp<int64_t>(given, 0, extent - begin);
    for (int64_t position = begin; position < end; ++position) members[group].push_back(position);
  }
  return members;
}

// Checking each of these accesses would be most of the sanitized tests' time; the caller's spans check the
// range.
[[gnu::no_sanitize("address", "undefined")]] void add_multiple(double* sums, const double* terms,
                                                               int64_t count, double factor) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) sums[i] += terms[i] * factor;
}

// Multiplies the listed rows of A over the listed positions along K.
void multiply(const core::GemmProblem& problem, int64_t batch, const auto& rows, const auto& depths,
              int threads, const core::GroupRule& rule = {}) {
  const int64_t depth = std::ssize(depths);
  for (int64_t first = 0; first < std::ssize(rows); first += kBlockRows) {
    const int64_t height = std::min<int64_t>(kBlockRows, std::ssize(rows) - first);
    std::vector<double> a_rows(depth * height);
    for (int64_t i = 0; i < height; ++i) {
      for (int64_t k = 0; k < depth; ++k)
        a_rows[k * height + i] = value(problem.a, batch, rows[first + i], depths[k]);
    }
#pragma omp parallel for num_threads(threads)
    for (int64_t column = 0; column < problem.n; ++column) {
      std::array<double, kBlockRows> sums{};
      for (int64_t k = 0; k < depth; ++k) {
        const double weight = value(problem.w, batch, column, depths[k]);
        add_multiple(std::span(sums).first(height).data(),
                     std::span(a_rows).subspan(k * height, height).data(), height, weight);
      }
      for (int64_t i = 0; i < height; ++i) {
        const int64_t row = rule.scatter.present() ? rule.scatter[rows[first + i]] : rows[first + i];
        if (rule.scatter.present() && (row < 0 || row >= rule.out_rows)) continue;
        finish(problem.out, batch, row, column, sums[i]);
      }
    }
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
  for (int64_t batch = 0; batch < problem.batch; ++batch)
    multiply(problem, batch, All{problem.m}, All{problem.k}, threads);
}

void grouped_gemm(const core::GroupedProblem& problem, int threads) {
  const core::GemmProblem& whole = problem.gemm;
  const core::GroupRule& rule = problem.groups;
  const std::vector<std::vector<int64_t>> members = members_of(rule);
  for (int group = 0; group < rule.count; ++group) {
    if (rule.axis == Groups::m) {
      multiply(whole, group, members[group], All{whole.k}, threads, rule);
    } else {
      multiply(whole, group, All{whole.m}, members[group], threads);
    }
  }
}

}  // namespace lowmm::reference
