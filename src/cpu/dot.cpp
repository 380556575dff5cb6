// The product for a few rows of A, where reading W is the cost. A task is a band of W's rows. It decodes
// a stretch of A once, then streams its rows of W through the fused kernel, four at a time. What
// that kernel cannot read in place (a strided K, or the end of a row) is decoded into a buffer first.
#include <algorithm>

#include "cpu/cpu.hpp"
#include "cpu/rows.hpp"
#include "cpu/threads.hpp"

namespace lowmm::cpu {
namespace {

using simd::kDotColumns;
using simd::kDotPitch;
using simd::kDotRows;
using simd::kDotStretch;

constexpr int64_t kMaxRows = 16;
constexpr int64_t kMinColumns = 16;
constexpr int64_t kMaxColumns = 256;

class DotTask {
 public:
  static int64_t scratch_floats(int64_t rows) {
    return (kDotColumns + rows) * kDotPitch + rows * kMaxColumns;
  }

  DotTask(const simd::Kernels& simd, const core::GemmProblem& problem, const Block& block, float* scratch)
      : simd_(simd),
        problem_(problem),
        block_(block),
        w_(scratch),
        a_(w_ + kDotColumns * kDotPitch),
        sums_(a_ + block.rows * kDotPitch) {}

  void run() const {
    const core::Matrix& w = problem_.w;
    const bool fused = w.elements.column_stride == 1 && w.format.block_k % simd_.step == 0;
    std::fill_n(sums_, block_.rows * kMaxColumns, 0.0F);
    for (int64_t k = 0; k < problem_.k; k += kDotStretch) {
      const int64_t count = std::min(kDotStretch, problem_.k - k);
      const int64_t in_place = fused ? count - count % simd_.step : 0;
      read_padded(problem_.a, {block_.batch, block_.row, block_.rows, k, count}, a_);
      for (int64_t column = 0; column < block_.columns; column += kDotColumns) {
        if (in_place > 0) add_in_place(column, k, in_place);
        if (in_place < count) add_buffered(column, k + in_place, count - in_place);
      }
    }
    write_sums(simd_, sums_, kMaxColumns, problem_.out, block_);
  }

 private:
  // Zeros fill the last vectors.
  void read_padded(const core::Matrix& matrix, const Block& block, float* values) const {
    read_block(simd_, matrix, block, values, kDotPitch);
    for (float* row = values; row < values + block.rows * kDotPitch; row += kDotPitch) {
      std::fill(row + block.columns, row + round_up(block.columns, simd_.step), 0.0F);
    }
  }

  // Both of these repeat the last row of W to fill a short group; those sums are dropped.
  void add_in_place(int64_t column, int64_t k, int64_t count) const {
    const core::Matrix& w = problem_.w;
    const auto row = [&](int64_t offset) {
      return block_.column + std::min(column + offset, block_.columns - 1);
    };
    simd::Dot job{.scale_stride = w.scales.column_stride,
                  .block = w.format.block_k == 0 ? count : w.format.block_k,
                  .count = count};
    for (int i = 0; i < kDotColumns; ++i) {
      job.columns[i] = {address(w.elements, block_.batch, row(i), k),
                        address(w.elements, block_.batch, row(i + kDotColumns), k),
                        scale_address(w, block_.batch, row(i), k)};
    }
    add(w.elements.type, job, column, k);
  }

  void add_buffered(int64_t column, int64_t k, int64_t count) const {
    const int64_t rows = std::min<int64_t>(kDotColumns, block_.columns - column);
    read_padded(problem_.w, {block_.batch, block_.column + column, rows, k, count}, w_);
    const int64_t padded = round_up(count, simd_.step);
    simd::Dot job{.block = padded, .count = padded};
    for (int64_t i = 0; i < kDotColumns; ++i) {
      const auto* data = reinterpret_cast<const std::byte*>(w_ + std::min(i, rows - 1) * kDotPitch);
      job.columns[i] = {data, data, &kNoScale};
    }
    add(DType::f32, job, column, k);
  }

  void add(DType type, simd::Dot& job, int64_t column, int64_t k) const {
    job.sums_pitch = kMaxColumns;
    for (int64_t row = 0; row < block_.rows; row += kDotRows) {
      job.a = a_ + row * kDotPitch + k % kDotStretch;
      job.a_rows = static_cast<int>(std::min<int64_t>(kDotRows, block_.rows - row));
      job.sums = sums_ + row * kMaxColumns + column;
      simd_.codec(type).dot(job);
    }
  }

  const simd::Kernels& simd_;
  const core::GemmProblem& problem_;
  Block block_;
  float* w_;
  float* a_;
  float* sums_;
};

}  // namespace

void gemm_dot(const core::GemmProblem& problem, int threads) {
  const simd::Kernels& simd = simd::kernels();
  threads = useful_threads(threads, problem);
  const int64_t rows = std::min(problem.m, kMaxRows);
  const int64_t share = ceil_div(problem.batch * problem.n, kTasksPerThread * threads);
  const int64_t columns = std::clamp(round_up(share, kDotColumns), kMinColumns, kMaxColumns);
  const Grid grid({.rows = problem.m, .columns = problem.n}, problem.batch, rows, columns);
  run_tasks(threads, grid.size(), DotTask::scratch_floats(rows),
            [&](int64_t task, float* scratch) { DotTask(simd, problem, grid[task], scratch).run(); });
}

}  // namespace lowmm::cpu
