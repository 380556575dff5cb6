// The MoE layer's steps around its two GEMMs.
#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "core/window.hpp"
#include "cpu/grouped.hpp"
#include "cpu/rows.hpp"
#include "cpu/threads.hpp"

namespace lowmm::cpu {
namespace {

void sort_choices(const core::GatherProblem& problem) {
  const core::Choices& choices = problem.choices;
  std::fill_n(problem.sizes, choices.experts + 1, 0);
  for (int choice = 0; choice < choices.count(); ++choice) {
    if (const int expert = choices.expert(choice); expert >= 0) ++problem.sizes[expert];
  }
  std::vector<int> next(choices.experts + 1);
  std::exclusive_scan(problem.sizes, problem.sizes + choices.experts + 1, next.begin(), 0);
  problem.sizes[choices.experts] = next.back();
  for (int choice = 0; choice < choices.count(); ++choice) {
    const int expert = choices.expert(choice);
    problem.table.rows[choice] = expert < 0 ? -1 : next[expert]++;
    problem.table.weights[choice] = choices.weight(choice / choices.slots, choice % choices.slots);
  }
}

void copy_row(const core::Array& from, int64_t from_row, const core::MutableArray& to, int64_t to_row,
              int64_t count) {
  if (!to.present()) return;
  copy_run(core::starting_at(from, 0, from_row, 0), core::starting_at(to, 0, to_row, 0), {0, 0, 0, count});
}

}  // namespace

void gather(const core::GatherProblem& problem, int threads) {
  sort_choices(problem);
  const core::Matrix& x = problem.x;
  const core::MutableMatrix& out = problem.out;
  const int64_t blocks = block_count(x.k, x.format.block_k);
  for_each_block(threads, Grid({.rows = out.rows, .columns = x.k}, 1, 1, 0), [&](const Block& choice) {
    const int64_t token = choice.row / problem.choices.slots;
    const int row = problem.table.rows[choice.row];
    if (row < 0) return;
    copy_row(x.elements, token, out.elements, row, x.k);
    copy_row(x.scales, x.row_block(token), out.scales, row, blocks);
    copy_row(x.offsets, x.row_block(token), out.offsets, row, blocks);
  });
}

void activate(const core::ActivateProblem& problem, int threads) {
  const simd::Kernels& simd = simd::kernels();
  const int64_t width = problem.out.k;
  const int used = *problem.used_rows;
  const Block whole{.rows = problem.zeroes_rest ? problem.out.rows : used, .columns = width};
  for_each_run(threads, whole, 1, [&](const Run& run) {
    std::array<float, 2 * kRunFloats> both;
    std::array<float, kRunFloats> values{};
    if (run.row < used) {
      const bool interleaved = problem.rule.interleaved;
      const int64_t first = interleaved ? 2 * run.column : run.column;
      const int64_t second = first + (interleaved ? run.count : problem.rule.gated ? width : 0);
      read_run(simd, problem.gate_up, {0, run.row, first, run.count}, kNoScale, both.data());
      read_run(simd, problem.gate_up, {0, run.row, second, run.count}, kNoScale, both.data() + run.count);
      for (int64_t i = 0; i < run.count; ++i) {
        values[i] = interleaved ? problem.rule(both[2 * i], both[2 * i + 1])
                                : problem.rule(both[i], both[run.count + i]);
      }
    }
    write_run(simd, values.data(), problem.out.elements, run);
  });
}

void combine(const core::CombineProblem& problem, int threads) {
  const simd::Kernels& simd = simd::kernels();
  for_each_run(threads, {.rows = problem.tokens, .columns = problem.columns}, 1, [&](const Run& run) {
    std::array<float, kRunFloats> sums{};
    const auto add = [&](const core::Array& array, int64_t row, float weight) {
      std::array<float, kRunFloats> terms;
      read_run(simd, array, {0, row, run.column, run.count}, weight, terms.data());
      for (int64_t i = 0; i < run.count; ++i) sums[i] += terms[i];
    };
    for (const core::Array& addend : problem.addends) {
      if (addend.present()) add(addend, run.row, 1);
    }
    for (int64_t choice = run.row * problem.slots; choice < (run.row + 1) * problem.slots; ++choice) {
      if (const int row = problem.table.rows[choice]; row >= 0)
        add(problem.results, row, problem.table.weights[choice]);
    }
    write_run(simd, sums.data(), problem.out, run);
  });
}

}  // namespace lowmm::cpu
