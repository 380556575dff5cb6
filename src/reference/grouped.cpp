#include "reference/grouped.hpp"

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "reference/reference.hpp"

namespace lowmm::reference {
namespace {

using Positions = std::vector<int64_t>;

constexpr size_t kBlockRows = 64;  // rows of A that share one dequantization of W

Positions range(int64_t begin, int64_t end) {
  Positions positions(end - begin);
  std::iota(positions.begin(), positions.end(), begin);
  return positions;
}

// Each group's positions along the axis.
std::vector<Positions> members_of(const core::GroupRule& rule) {
  std::vector<Positions> members(rule.count);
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
    members[group] = range(begin, end);
  }
  return members;
}

void multiply_band(const core::GroupedProblem& problem, int group, std::span<const int64_t> rows,
                   const Positions& depths, int threads) {
  const core::GemmProblem& gemm = problem.gemm;
  const core::GroupRule& rule = problem.groups;
  std::vector<double> a_rows;
  for (const int64_t row : rows) {
    for (const int64_t k : depths) a_rows.push_back(value(gemm.a, group, row, k));
  }
#pragma omp parallel for num_threads(threads)
  for (int64_t column = 0; column < gemm.n; ++column) {
    std::vector<double> weights(depths.size());
    std::ranges::transform(depths, weights.begin(),
                           [&](int64_t k) { return value(gemm.w, group, column, k); });
    for (size_t i = 0; i < rows.size(); ++i) {
      const int64_t row = rule.scatter.present() ? rule.scatter[rows[i]] : rows[i];
      if (rule.scatter.present() && (row < 0 || row >= rule.out_rows)) continue;
      finish(gemm.out, group, row, column,
             std::inner_product(weights.begin(), weights.end(), a_rows.data() + i * depths.size(), 0.0));
    }
  }
}

}  // namespace

void grouped_gemm(const core::GroupedProblem& problem, int threads) {
  const bool along_m = problem.groups.axis == Groups::m;
  const Positions whole = range(0, along_m ? problem.gemm.k : problem.gemm.m);
  const std::vector<Positions> members = members_of(problem.groups);
  for (int group = 0; group < problem.groups.count; ++group) {
    const std::span<const int64_t> rows = along_m ? members[group] : whole;
    for (size_t first = 0; first < rows.size(); first += kBlockRows) {
      multiply_band(problem, group, rows.subspan(first, std::min(kBlockRows, rows.size() - first)),
                    along_m ? whole : members[group], threads);
    }
  }
}

}  // namespace lowmm::reference
