#include "cpu/linear.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/window.hpp"
#include "cpu/rows.hpp"
#include "cpu/threads.hpp"

namespace lowmm::cpu {
namespace {

using Floats = std::array<float, kRunFloats>;

// x plus any residual, rounded to the residual's type.
void read_sum(const simd::Kernels& simd, const core::NormProblem& problem, const Run& run, Floats& values) {
  read_run(simd, problem.quantize.source, run, kNoScale, values.data());
  if (!problem.residual.present()) return;
  add_run(simd, problem.residual, run, values.data());
  Floats storage;
  const core::MutableArray rounded{storage.data(), problem.residual.type, 0, 0, 1};
  const Run stored{0, 0, 0, run.count};
  write_run(simd, values.data(), rounded, stored);
  read_run(simd, core::read_only(rounded), stored, kNoScale, values.data());
}

}  // namespace

void normalize(const core::NormProblem& problem, int threads) {
  const simd::Kernels& simd = simd::kernels();
  const core::MutableMatrix& out = problem.quantize.out;
  for_each_block(threads, Grid({.rows = out.rows, .columns = out.k}, 1, 1, 0), [&](const Block& row) {
    Floats values;
    Floats weights;
    double squares = 0;
    row.for_each_run([&](const Run& run) {
      read_sum(simd, problem, run, values);
      squares += std::transform_reduce(values.begin(), values.begin() + run.count, values.begin(), 0.0F);
    });
    const float inverse_rms = problem.norm.inverse_rms(static_cast<float>(squares), out.k);
    row.for_each_run([&](const Run& run) {
      read_sum(simd, problem, run, values);
      if (problem.sum.present()) write_run(simd, values.data(), problem.sum, run);
      read_run(simd, problem.norm.weight, {0, 0, run.column, run.count}, kNoScale, weights.data());
      for (int64_t i = 0; i < run.count; ++i)
        values[i] = values[i] * problem.norm.gain(weights[i]) * inverse_rms;
      write_run(simd, values.data(), out.elements, run);
    });
  });
}

void run_epilogue(const core::EpilogueProblem& problem, int threads) {
  const simd::Kernels& simd = simd::kernels();
  const core::ActivationRule& act = problem.epilogue.act;
  for_each_run(threads, {.rows = problem.rows, .columns = problem.columns}, 1, [&](const Run& run) {
    const float* row =
        static_cast<const float*>(problem.accumulators.data) + problem.accumulators.index(0, run.row, 0);
    Floats values;
    for (int64_t i = 0; i < run.count; ++i) {
      values[i] =
          act(row[act.gate_column(run.column + i)], row[act.up_column(run.column + i, problem.columns)]);
    }
    if (problem.epilogue.residual.present()) add_run(simd, problem.epilogue.residual, run, values.data());
    write_run(simd, values.data(), problem.out, run);
  });
}

}  // namespace lowmm::cpu
