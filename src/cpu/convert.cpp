// dequantize(), the scale tiles, and reorder(), which on a CPU is a copy between two sets of strides.
#include <array>

#include "core/scale_tiles.hpp"
#include "cpu/cpu.hpp"
#include "cpu/lookup.hpp"
#include "cpu/rows.hpp"
#include "cpu/threads.hpp"

namespace lowmm::cpu {
namespace {

// `rows`, if present, names the source's row for each of the output's `count`.
void convert_rows(const core::DequantizeProblem& problem, const core::Indices& rows, int64_t count,
                  int threads) {
  const simd::Kernels& simd = simd::kernels();
  const Block whole{.rows = count, .columns = problem.source.k};
  for_each_run(threads, whole, problem.batch, [&](const Run& run) {
    std::array<float, kRunFloats> values;
    const int64_t row = rows.present() ? rows[run.row] : run.row;
    read_block(simd, problem.source, {run.batch, row, 1, run.column, run.count}, values.data(), 0);
    write_run(simd, values.data(), problem.out, run);
  });
}

}  // namespace

void dequantize(const core::DequantizeProblem& problem, int threads) {
  convert_rows(problem, {}, problem.source.rows, threads);
}

void dequantize_rows(const core::LookupProblem& problem, int threads) {
  convert_rows(problem.conversion, problem.rows, problem.count, threads);
}

void reorder(const core::ReorderProblem& problem, int threads) {
  const core::Matrix& from = problem.from;
  const auto copy = [&](const core::Array& source, const core::MutableArray& target, const Block& whole) {
    for_each_run(threads, whole, problem.batch, [&](const Run& run) { copy_run(source, target, run); });
  };
  copy(from.elements, problem.to.elements, {.rows = from.rows, .columns = from.k});
  if (!from.format.scaled) return;
  const Block scales{.rows = blocks_along(from.rows, from.format.block_rows),
                     .columns = blocks_along(from.k, from.format.block_k)};
  copy(from.scales, problem.to.scales, scales);
  if (from.format.offset) copy(from.offsets, problem.to.offsets, scales);
  if (from.format.global) copy(from.global_scale, problem.to.global_scale, {.rows = 1, .columns = 1});
}

void convert_scale_tiles(const core::ScaleTilesProblem& problem, int threads) {
  const auto tiles = core::ScaleTiles::of(problem.rows, problem.columns);
  const Block whole = problem.to_tiles ? Block{.rows = tiles.padded_rows, .columns = tiles.padded_columns}
                                       : Block{.rows = problem.rows, .columns = problem.columns};
  auto* plain = static_cast<uint8_t*>(problem.plain.data);
  for_each_run(threads, whole, problem.batch, [&](const Run& run) {
    for (int64_t column = run.column; column < run.column + run.count; ++column) {
      uint8_t& tiled = problem.tiled[tiles.offset(run.batch, run.row, column)];
      const int64_t index = problem.plain.index(run.batch, run.row, column);
      if (problem.to_tiles) {
        tiled = run.row < problem.rows && column < problem.columns ? plain[index] : 0;
      } else {
        plain[index] = tiled;
      }
    }
  });
}

}  // namespace lowmm::cpu
