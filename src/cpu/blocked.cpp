// The blocked GEMM. A task is one block of the output, whose FP32 accumulators a thread keeps in its own
// scratch memory until all of K is in them. For each step of simd::kDepth along K it
//   1. dequantizes the block's rows of A, scales applied, into a buffer that stays in the L2 cache;
//   2. dequantizes and transposes one tile's width of W's rows into a panel that stays in L1;
//   3. runs the microkernel down that panel, and goes back to 2.
// Only read_block() and Sums see a format. An output is always the sum, in order, of the same kDepth-long
// partial sums, however the blocks are cut.
#include "cpu/blocked.hpp"

#include <algorithm>

#include "cpu/cpu.hpp"
#include "cpu/rows.hpp"
#include "cpu/sums.hpp"
#include "cpu/threads.hpp"

namespace lowmm::cpu {
namespace {

using simd::kDepth;
using simd::kDepthPitch;

// Larger blocks dequantize W (per row block) and A (per column block) less often, but A's buffer must fit L2.
constexpr int64_t kMaxRows = 264;
constexpr int64_t kMaxColumns = 512;
constexpr int64_t kMinBlockSize = 64;

// The size of a block, and where its buffers lie in a thread's scratch memory.
struct Blocking {
  int64_t rows;
  int64_t columns;
  int64_t step;
  int64_t floats_per_sum;

  int64_t sums_pitch() const { return round_up(columns, kLineFloats) + kLineFloats; }
  int64_t w_rows_offset() const { return rows * kDepthPitch; }
  int64_t panel_offset() const { return w_rows_offset() + step * kDepthPitch; }
  int64_t sums_offset() const { return panel_offset() + step * kDepth; }
  int64_t scratch_floats() const { return sums_offset() + rows * sums_pitch() * floats_per_sum; }
};

// The block size that cuts `extent` into `parts` nearly equal pieces.
int64_t block_size(int64_t extent, int64_t parts, int multiple) {
  return round_up(ceil_div(extent, parts), multiple);
}

Blocking choose_blocking(const simd::Kernels& simd, const core::GemmProblem& problem, int threads) {
  int64_t row_parts = ceil_div(problem.m, kMaxRows);
  int64_t column_parts = ceil_div(problem.n, kMaxColumns);
  const int64_t wanted_tasks = threads == 1 ? 1 : kTasksPerThread * threads;
  while (true) {
    const Blocking blocking{block_size(problem.m, row_parts, simd.tile_rows),
                            block_size(problem.n, column_parts, simd.step), simd.step,
                            Sums::floats_per_sum(problem)};
    const bool enough = problem.batch * row_parts * column_parts >= wanted_tasks &&
                        blocking.scratch_floats() * threads <= kScratchFloats;
    if (enough || std::max(blocking.rows, blocking.columns) <= kMinBlockSize) return blocking;
    (blocking.columns >= blocking.rows ? column_parts : row_parts) *= 2;
  }
}

void multiply_block(const simd::Kernels& simd, const core::GemmProblem& problem, const Blocking& blocking,
                    const ReadRows& read_a, const Block& block, float* scratch) {
  float* a = scratch;
  float* w_rows = scratch + blocking.w_rows_offset();
  float* panel = scratch + blocking.panel_offset();
  const int64_t pitch = blocking.sums_pitch();
  const Sums sums(simd, problem, block, scratch + blocking.sums_offset(), pitch);
  // A short last panel leaves rows of w_rows as they were. Their results are dropped, but must not be made
  // from stray subnormals, which are slow.
  std::fill(w_rows, panel, 0.0F);

  for (int64_t k = 0; k < problem.k; k += kDepth) {
    const auto depth = static_cast<int>(std::min<int64_t>(kDepth, problem.k - k));
    const auto w_block = [&](int64_t column) {
      return Block{block.batch, block.column + column, std::min(blocking.step, block.columns - column), k,
                   depth};
    };
    const Block a_block{block.batch, block.row, block.rows, k, depth};
    if (read_a) {
      read_a(a_block, a);
    } else {
      read_block(simd, sums.a(), a_block, a, kDepthPitch);
    }
    for (int64_t column = 0; column < block.columns; column += blocking.step) {
      read_block(simd, sums.w(), w_block(column), w_rows, kDepthPitch);
      prefetch_block(problem.w.elements, w_block(column + blocking.step));
      simd.transpose_panel(w_rows, depth, panel);
      simd.multiply_panel(a, block.rows, panel, depth, sums.data() + column, pitch);
    }
    sums.reached(k + depth);
  }
  sums.write();
}

}  // namespace

void gemm_blocked(const core::GemmProblem& problem, int threads) { gemm_blocked(problem, threads, {}); }

void gemm_blocked(const core::GemmProblem& problem, int threads, const ReadRows& read_a) {
  const simd::Kernels& simd = simd::kernels();
  threads = useful_threads(threads, problem);
  const Blocking blocking = choose_blocking(simd, problem, threads);
  const Grid grid({.rows = problem.m, .columns = problem.n}, problem.batch, blocking.rows, blocking.columns);
  run_tasks(threads, grid.size(), blocking.scratch_floats(), [&](int64_t task, float* scratch) {
    multiply_block(simd, problem, blocking, read_a, grid[task], scratch);
  });
}

}  // namespace lowmm::cpu
