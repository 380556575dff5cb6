#include "plan/grouped_traits.hpp"

#include <algorithm>
#include <utility>

namespace lowmm::planning {
namespace {

bool fits_map_transposed(core::Matrix matrix, int64_t batch) {
  if (matrix.packing != Packing::plain || matrix.elements.column_stride == 1) return false;
  std::swap(matrix.elements.row_stride, matrix.elements.column_stride);
  std::swap(matrix.rows, matrix.k);
  core::GemmProblem problem;
  problem.batch = batch;
  problem.a = matrix;
  return traits_of(problem).a.tma;
}

}  // namespace

GemmTraits GroupedTraits::expected_gemm() const {
  GemmTraits expected = gemm;
  if (list) return expected;
  (axis == Groups::m ? expected.m : expected.k) = expected_size;
  if (axis == Groups::m && kind != Groups::masked)
    expected.batch = std::min(num_groups(), ceil_div(extent(), expected_size));
  return expected;
}

int64_t GroupedTraits::most_tiles(int block) const {
  if (kind == Groups::masked) return num_groups() * ceil_div(extent(), block);
  // A group's first row starts a tile, and so does every `side` more.
  const int64_t begun = std::min(num_groups(), extent());
  return begun + (extent() - begun) / block;
}

GroupedTraits traits_of(const core::GroupedProblem& problem, int64_t expected_size) {
  const core::GroupRule& rule = problem.groups;
  GroupedTraits traits{.gemm = traits_of(problem.gemm),
                       .kind = rule.kind,
                       .axis = rule.axis,
                       .scatter = rule.out_rows > 0,
                       .constant = rule.constant,
                       .a_transposed = fits_map_transposed(problem.gemm.a, rule.count),
                       .w_transposed = fits_map_transposed(problem.gemm.w, rule.count)};
  const int64_t extent = std::max<int64_t>(traits.extent(), 1);
  const int64_t even = rule.kind == Groups::masked ? extent : ceil_div(extent, traits.num_groups());
  traits.expected_size = expected_size > 0 ? std::min(expected_size, extent) : even;
  return traits;
}

GroupedTraits traits_of(std::span<const core::GemmProblem> list) {
  // A problem with K = 0 has lost its formats.
  const core::GemmProblem& deepest = *std::ranges::max_element(list, {}, &core::GemmProblem::k);
  GemmTraits gemm{.batch = std::ssize(list),
                  .k = deepest.k,
                  .a = {deepest.a.format},
                  .w = {deepest.w.format},
                  .math = deepest.math};
  for (const core::GemmProblem& problem : list) {
    gemm.m = std::max(gemm.m, problem.m);
    gemm.n = std::max(gemm.n, problem.n);
  }
  return {.gemm = gemm, .list = true};
}

}  // namespace lowmm::planning
