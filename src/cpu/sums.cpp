#include "cpu/sums.hpp"

#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>
#include <new>

#include "cpu/rows.hpp"

namespace lowmm::cpu {
namespace {

double scale_of(const core::Matrix& matrix, int64_t batch, int64_t row, int64_t column) {
  if (!matrix.format.scaled) return 1;
  return core::load(matrix.scales.data, matrix.scales.type, matrix.scale_index(batch, row, column));
}

double value_of(const core::Matrix& matrix, int64_t batch, int64_t row, int64_t column) {
  const core::Array& elements = matrix.elements;
  double value = core::load(elements.data, elements.type, elements.index(batch, row, column)) *
                 scale_of(matrix, batch, row, column) * matrix.global(batch);
  if (matrix.format.offset) {
    value += core::load(matrix.offsets.data, matrix.offsets.type, matrix.offset_index(batch, row, column));
  }
  return value;
}

bool row_is_finite(const core::Matrix& matrix, int64_t batch, int64_t row) {
  for (int64_t k = 0; k < matrix.k; ++k) {
    if (!std::isfinite(value_of(matrix, batch, row, k))) return false;
  }
  return true;
}

float wide_sum(const core::GemmProblem& problem, int64_t batch, int64_t row, int64_t column) {
  double sum = 0;
  for (int64_t k = 0; k < problem.k; ++k) {
    sum += value_of(problem.a, batch, row, k) * value_of(problem.w, batch, column, k);
  }
  return static_cast<float>(sum);
}

}  // namespace

Sums::Sums(const simd::Kernels& simd, const core::GemmProblem& problem, const Block& block, float* memory,
           int64_t pitch)
    : simd_(simd),
      problem_(problem),
      a_(problem.a),
      w_(problem.w),
      block_(block),
      pitch_(pitch),
      sums_(memory) {
  const int64_t count = block.rows * pitch;
  std::fill_n(sums_, count, 0.0F);
  if (!is_integer(problem)) return;
  a_.format = w_.format = {DType::i8};
  totals_ = new (sums_ + count) double[count]();
}

void Sums::reached(int64_t k) const {
  if (totals_ == nullptr || (k % kExactDepth != 0 && k != problem_.k)) return;
  for (int64_t first = 0; first < block_.rows * pitch_; first += pitch_) {
    for (int64_t i = first; i < first + block_.columns; ++i) totals_[i] += sums_[i];
    std::fill_n(sums_ + first, pitch_, 0.0F);
  }
}

void Sums::scale_totals() const {
  std::array<double, kRunFloats> a_scales;
  for (int64_t row = 0; row < block_.rows; ++row)
    a_scales[row] = scale_of(problem_.a, block_.batch, block_.row + row, 0);
  for (int64_t column = 0; column < block_.columns; ++column) {
    const double w_scale = scale_of(problem_.w, block_.batch, block_.column + column, 0);
    for (int64_t row = 0; row < block_.rows; ++row) {
      const int64_t i = row * pitch_ + column;
      sums_[i] = static_cast<float>(totals_[i] * (a_scales[row] * w_scale));
    }
  }
}

bool Sums::all_finite() const {
  for (int64_t row = 0; row < block_.rows; ++row) {
    const uint32_t amax_bits = simd_.amax_bits(sums_ + row * pitch_, block_.columns);
    if (!core::is_finite(core::bit_cast<float>(amax_bits))) return false;
  }
  return true;
}

// Skips rows that hold NaN or infinity, or one bad input would slow the whole GEMM down.
void Sums::redo_overflows() const {
  std::bitset<kRunFloats> finite_rows;
  for (int64_t row = 0; row < block_.rows; ++row) {
    finite_rows[row] = row_is_finite(problem_.a, block_.batch, block_.row + row);
  }
  for (int64_t column = 0; column < block_.columns; ++column) {
    bool checked = false;
    for (int64_t row = 0; row < block_.rows; ++row) {
      float& sum = sums_[row * pitch_ + column];
      if (std::isfinite(sum) || !finite_rows[row]) continue;
      if (!checked && !row_is_finite(problem_.w, block_.batch, block_.column + column)) break;
      checked = true;
      sum = wide_sum(problem_, block_.batch, block_.row + row, block_.column + column);
    }
  }
}

void Sums::write() const {
  if (totals_ != nullptr) {
    scale_totals();
  } else if ((a_.format.scaled || w_.format.scaled) && a_.elements.data != nullptr && !all_finite()) {
    redo_overflows();
  }
  const core::Output& out = problem_.out;
  block_.for_each_run([&](const Run& run) {
    float* values = sums_ + (run.row - block_.row) * pitch_ + (run.column - block_.column);
    if (out.bias.present()) add_run(simd_, out.bias, {run.batch, 0, run.column, run.count}, values);
    if (out.accumulate) add_run(simd_, out.addend(), run, values);
    write_run(simd_, values, out.values, run);
  });
}

}  // namespace lowmm::cpu
