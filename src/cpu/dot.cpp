// The GEMM for a few rows of A, bound by reading W. A task is a block of W's rows. It dequantizes a chunk of
// A once, then streams its rows of W through the fused kernel, four at a time. What that kernel cannot read
// in place (a strided K, or the end of a row) is dequantized into a buffer first.
#include <algorithm>

#include "cpu/cpu.hpp"
#include "cpu/rows.hpp"
#include "cpu/sums.hpp"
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
  static int64_t scratch_floats(const core::GemmProblem& problem, int64_t rows) {
    return (kDotColumns + rows) * kDotPitch + rows * kMaxColumns * Sums::floats_per_sum(problem);
  }

  DotTask(const simd::Kernels& simd, const core::GemmProblem& problem, const Block& block, float* scratch)
      : simd_(simd),
        problem_(problem),
        block_(block),
        w_(scratch),
        a_(w_ + kDotColumns * kDotPitch),
        sums_(simd, problem, block, a_ + block.rows * kDotPitch, kMaxColumns),
        stretch_(Sums::is_integer(problem) ? Sums::kExactDepth : kDotStretch) {}

  void run() const {
    const core::Matrix& w = problem_.w;
    const int group = simd::kInterleavedSteps * simd_.step;
    const bool interleaved =
        w.elements.type == DType::i4 && !w.format.offset && w.format.block_k % group == 0;
    const bool fused = w.elements.column_stride == 1 && w.format.block_k % simd_.step == 0;
    for (int64_t k = 0; k < problem_.k; k += stretch_) {
      const int64_t count = std::min(stretch_, problem_.k - k);
      const int64_t in_place = fused ? count - count % (interleaved ? group : simd_.step) : 0;
      read_padded(sums_.a(), {block_.batch, block_.row, block_.rows, k, count}, a_);
      for (int64_t row = 0; interleaved && row < block_.rows; ++row)
        simd_.interleave(a_ + row * kDotPitch, in_place);
      ScaleReader scales(simd_, sums_.w(), {block_.batch, block_.column, block_.columns, k, count});
      simd::Dot job{.layout = scales.layout(), .count = in_place, .interleaved = interleaved};
      for (int64_t column = 0; column < block_.columns; column += kDotColumns) {
        if (in_place > 0) add_in_place(scales, job, column, k);
        if (in_place < count) add_buffered(column, k + in_place, count - in_place);
      }
      sums_.reached(k + count);
    }
    sums_.write();
  }

 private:
  // Zeros fill the last vectors.
  void read_padded(const core::Matrix& matrix, const Block& block, float* values) const {
    read_block(simd_, matrix, block, values, kDotPitch);
    for (float* row = values; row < values + block.rows * kDotPitch; row += kDotPitch) {
      std::fill(row + block.columns, row + round_up(block.columns, simd_.step), 0.0F);
    }
  }

  // Both add functions repeat the last row of W to fill a short group, and drop those results.
  void add_in_place(ScaleReader& scales, simd::Dot& job, int64_t column, int64_t k) const {
    const core::Matrix& w = sums_.w();
    const auto row = [&](int64_t offset) {
      return block_.column + std::min(column + offset, block_.columns - 1);
    };
    for (int i = 0; i < kDotColumns; ++i) {
      job.columns[i] = {address(w.elements, block_.batch, row(i), k),
                        address(w.elements, block_.batch, row(i + kDotColumns), k), scales.read(row(i), i)};
    }
    add(w.elements.type, job, column, k);
  }

  void add_buffered(int64_t column, int64_t k, int64_t count) const {
    const int64_t rows = std::min<int64_t>(kDotColumns, block_.columns - column);
    read_padded(sums_.w(), {block_.batch, block_.column + column, rows, k, count}, w_);
    simd::Dot job{.count = round_up(count, simd_.step)};
    for (int64_t i = 0; i < kDotColumns; ++i) {
      const auto* data = reinterpret_cast<const std::byte*>(w_ + std::min(i, rows - 1) * kDotPitch);
      job.columns[i] = {data, data, {}};
    }
    add(DType::f32, job, column, k);
  }

  void add(DType type, simd::Dot& job, int64_t column, int64_t k) const {
    job.sums_pitch = kMaxColumns;
    for (int64_t row = 0; row < block_.rows; row += kDotRows) {
      job.a = a_ + row * kDotPitch + (k & (stretch_ - 1));
      job.a_rows = static_cast<int>(std::min<int64_t>(kDotRows, block_.rows - row));
      job.sums = sums_.data() + row * kMaxColumns + column;
      simd_.codec(type).dot(job);
    }
  }

  const simd::Kernels& simd_;
  const core::GemmProblem& problem_;
  Block block_;
  float* w_;
  float* a_;
  Sums sums_;
  int64_t stretch_;  // a power of two
};

}  // namespace

void gemm_dot(const core::GemmProblem& problem, int threads) {
  const simd::Kernels& simd = simd::kernels();
  threads = useful_threads(threads, problem);
  const int64_t rows = std::min(problem.m, kMaxRows);
  const int64_t share = ceil_div(problem.batch * problem.n, kTasksPerThread * threads);
  const int64_t columns = std::clamp(round_up(share, kDotColumns), kMinColumns, kMaxColumns);
  const Grid grid({.rows = problem.m, .columns = problem.n}, problem.batch, rows, columns);
  run_tasks(threads, grid.size(), DotTask::scratch_floats(problem, rows),
            [&](int64_t task, float* scratch) { DotTask(simd, problem, grid[task], scratch).run(); });
}

}  // namespace lowmm::cpu
