// dequantize(), and reorder(), which on a CPU is a copy between two sets of strides.
#include <array>

#include "cpu/cpu.hpp"
#include "cpu/rows.hpp"
#include "cpu/threads.hpp"

namespace lowmm::cpu {
namespace {

void copy(const core::Array& from, const core::MutableArray& to, const Block& whole, int64_t batch,
          int threads) {
  for_each_block(threads, Grid::of_tasks(whole, batch), [&](const Block& block) {
    block.for_each_run([&](const Run& run) { copy_run(from, to, run); });
  });
}

}  // namespace

void dequantize(const core::DequantizeProblem& problem, int threads) {
  const simd::Kernels& simd = simd::kernels();
  const Block whole{.rows = problem.source.rows, .columns = problem.source.k};
  for_each_block(threads, Grid::of_tasks(whole, problem.batch), [&](const Block& block) {
    block.for_each_run([&](const Run& run) {
      std::array<float, kRunFloats> values;
      read_run(simd, problem.source, run, values.data());
      write_run(simd, values.data(), problem.out, run);
    });
  });
}

void reorder(const core::ReorderProblem& problem, int threads) {
  const core::Matrix& from = problem.from;
  copy(from.elements, problem.to.elements, {.rows = from.rows, .columns = from.k}, problem.batch, threads);
  if (!from.format.scaled) return;
  const Block scales{.rows = blocks_along(from.rows, from.format.block_rows),
                     .columns = blocks_along(from.k, from.format.block_k)};
  copy(from.scales, problem.to.scales, scales, problem.batch, threads);
}

}  // namespace lowmm::cpu
