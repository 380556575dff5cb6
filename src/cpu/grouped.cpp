// Each group is a dense GEMM on submatrices of the operands. All threads finish it before the next.
#include "cpu/grouped.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/window.hpp"
#include "cpu/cpu.hpp"
#include "cpu/rows.hpp"
#include "cpu/threads.hpp"

namespace lowmm::cpu {
namespace {

constexpr int64_t kBufferFloats = int64_t{1} << 21;

// How many rows of `width` a buffer takes at a time. As a power of two, it splits no block of scales badly.
int64_t buffered_rows(int64_t width) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(kBufferFloats / width, 1)));
}

// An operand over a span of K. One that starts inside a block of scales, or a byte, is dequantized first.
class DepthWindow {
 public:
  DepthWindow(const core::Matrix& matrix, int group, const core::GroupSpan& span, int threads)
      : matrix_(matrix),
        group_(group),
        span_(span),
        threads_(threads),
        lead_(span.count == 0 ? 0 : span.first % core::window_step(matrix.format)) {}

  int64_t most_rows() const { return lead_ == 0 ? matrix_.rows : buffered_rows(lead_ + span_.count); }

  // The result is valid until the next call.
  core::Matrix rows_from(int64_t row) {
    const int64_t rows = std::min(most_rows(), matrix_.rows - row);
    const int64_t width = lead_ + span_.count;
    const core::Matrix window = core::window(matrix_, group_, row, rows, span_.first - lead_, width);
    if (lead_ == 0) return window;
    dequantized_.resize(rows * width);
    dequantize({1, window, {dequantized_.data(), DType::f32, 0, width, 1}, {}}, threads_);
    return {{dequantized_.data() + lead_, DType::f32, 0, width, 1}, {}, {DType::f32}, rows, span_.count};
  }

 private:
  const core::Matrix& matrix_;
  int group_;
  core::GroupSpan span_;
  int threads_;
  int64_t lead_;
  std::vector<float> dequantized_;
};

class GroupedGemmRunner {
 public:
  GroupedGemmRunner(const core::GroupedProblem& problem, int64_t dot_rows, int threads)
      : whole_(problem.gemm), rule_(problem.groups), dot_rows_(dot_rows), threads_(threads) {}

  void multiply_rows(int group, const core::GroupSpan& span) {
    const core::Matrix w = core::window(whole_.w, group, 0, whole_.n, 0, whole_.k);
    const int64_t end = int64_t{span.first} + span.count;
    for (int64_t row = span.first; row < end;) {
      if (span.mixed && rule_.id(row) != group) {
        ++row;
        continue;
      }
      const int64_t rows = end_of_run(group, span, row) - row;
      const core::Matrix a = core::window(whole_.a, group, row, rows, 0, whole_.k);
      if (rule_.scatter.present()) {
        scatter(a, w, group, row);
      } else {
        multiply(a, w, output_at(group, row, 0));
      }
      row += rows;
    }
  }

  void multiply_depths(int group, const core::GroupSpan& span) const {
    DepthWindow a(whole_.a, group, span, threads_);
    DepthWindow w(whole_.w, group, span, threads_);
    for (int64_t row = 0; row < whole_.m; row += a.most_rows()) {
      const core::Matrix rows = a.rows_from(row);
      for (int64_t column = 0; column < whole_.n; column += w.most_rows())
        multiply(rows, w.rows_from(column), output_at(group, row, column));
    }
  }

 private:
  // The group's adjacent rows from `row` that make a window, and fit a scatter's buffer.
  int64_t end_of_run(int group, const core::GroupSpan& span, int64_t row) const {
    int64_t end = int64_t{span.first} + span.count;
    if (const int64_t block = whole_.a.format.block_rows; block > 1 && row % block != 0)
      end = std::min(end, round_up(row, block));
    if (rule_.scatter.present()) end = std::min(end, row + buffered_rows(whole_.n));
    if (!span.mixed) return end;
    while (row < end && rule_.id(row) == group) ++row;
    return row;
  }

  core::Output output_at(int group, int64_t row, int64_t column) const {
    return {core::starting_at(whole_.out.values, group, row, column),
            core::starting_at(whole_.out.bias, group, 0, column), whole_.out.accumulate};
  }

  void multiply(const core::Matrix& a, const core::Matrix& w, const core::Output& out) const {
    gemm({1, a.rows, w.rows, a.k, a, w, out, whole_.fast_accum, whole_.device, whole_.math}, dot_rows_,
         threads_);
  }

  // Threads take ranges of columns, so that rows with one destination are added in their order.
  void scatter(const core::Matrix& a, const core::Matrix& w, int group, int64_t first_row) {
    results_.resize(a.rows * w.rows);
    multiply(a, w, {{results_.data(), DType::f32, 0, w.rows, 1}, output_at(group, 0, 0).bias});
    const simd::Kernels& simd = simd::kernels();
    const core::MutableArray& out = whole_.out.values;
    for_each_block(
        threads_, Grid({.rows = a.rows, .columns = w.rows}, 1, 0, kRunFloats), [&](const Block& block) {
          block.for_each_run([&](const Run& run) {
            const Run target{0, rule_.destination(group, first_row + run.row), run.column, run.count};
            if (target.row < 0) return;
            std::array<float, kRunFloats> sums;
            read_run(simd, core::read_only(out), target, kNoScale, sums.data());
            for (int64_t i = 0; i < run.count; ++i) sums[i] += results_[run.row * w.rows + run.column + i];
            write_run(simd, sums.data(), out, target);
          });
        });
  }

  const core::GemmProblem& whole_;
  const core::GroupRule& rule_;
  int64_t dot_rows_;
  int threads_;
  std::vector<float> results_;
};

}  // namespace

std::vector<core::GroupSpan> spans_of(const core::GroupRule& rule) {
  std::vector<core::GroupSpan> spans(rule.count);
  if (rule.kind == Groups::ids) {
    for (int row = 0; row < rule.extent; ++row) {
      if (rule.id(row) < 0) continue;
      core::GroupSpan& span = spans[rule.id(row)];
      if (span.count == 0) span.first = row;
      span.mixed = span.mixed || span.first + span.count != row;
      span.count = row + 1 - span.first;
    }
    return spans;
  }
  uint32_t before = 0;
  for (int group = 0; group < rule.count; ++group) {
    spans[group] = rule.span(before, rule.value(group));
    before = rule.join(before, rule.value(group));
  }
  return spans;
}

void gemm(const core::GemmProblem& problem, int64_t dot_rows, int threads) {
  (problem.m <= dot_rows ? gemm_dot : gemm_blocked)(problem, threads);
}

void grouped_gemm(const core::GroupedProblem& problem, int64_t dot_rows, int threads) {
  const std::vector<core::GroupSpan> spans = spans_of(problem.groups);
  GroupedGemmRunner gemm(problem, dot_rows, threads);
  for (int group = 0; group < problem.groups.count; ++group) {
    if (problem.groups.axis == Groups::m) {
      gemm.multiply_rows(group, spans[group]);
    } else {
      gemm.multiply_depths(group, spans[group]);
    }
  }
}

}  // namespace lowmm::cpu
