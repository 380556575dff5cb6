// The ordinary quantizer, once for each orientation.
#include "cpu/quantize_transposed.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/cpu.hpp"
#include "cpu/rows.hpp"

namespace lowmm::cpu {
namespace {

using core::kTransposedTile;

void quantize_into(const core::MutableMatrix& out, const core::Array& source, int64_t batch, int threads) {
  const core::ScaleRule rule{out.format.element, out.scales.type};
  quantize({.batch = batch, .source = source, .out = out, .given_scales = {}, .device = {}, .rule = rule},
           threads);
}

core::Array transposed(core::Array array) {
  std::swap(array.row_stride, array.column_stride);
  return array;
}

// Fills the transposed output one column of blocks at a time.
class PaddingWriter {
 public:
  PaddingWriter(const core::TransposedProblem& problem, int threads) : problem_(problem), threads_(threads) {}

  void append(int64_t first, int64_t count) {
    for (int64_t done = 0; done < count; done += kTransposedTile)
      append_block(first + done, std::min<int64_t>(count - done, kTransposedTile));
  }

  void finish() {
    while (blocks_ * kTransposedTile < problem_.outputs[1].k) append_block(0, 0);
  }

 private:
  void append_block(int64_t first, int64_t count) {
    std::vector<float> values(kTransposedTile * problem_.k);
    const core::MutableArray padded{values.data(), DType::f32, 0, problem_.k, 1};
    core::Array rows = problem_.source;
    rows.data = address(rows, 0, first, 0);
    if (count > 0) quantize_into({padded, {}, {DType::f32}, count, problem_.k}, rows, 1, threads_);

    core::MutableMatrix out = problem_.outputs[1];
    out.elements.data = address(out.elements, 0, 0, blocks_ * kTransposedTile);
    out.scales.data = address(out.scales, 0, 0, blocks_++);
    out.k = kTransposedTile;
    quantize_into(out, {values.data(), DType::f32, 0, 1, problem_.k}, 1, threads_);
  }

  const core::TransposedProblem& problem_;
  int threads_;
  int64_t blocks_ = 0;
};

}  // namespace

void quantize_transposed(const core::TransposedProblem& problem, int threads) {
  if (problem.outputs[0].elements.present())
    quantize_into(problem.outputs[0], problem.source, problem.batch, threads);
  const core::GroupRule& groups = problem.groups;
  if (groups.count == 0)
    return quantize_into(problem.outputs[1], transposed(problem.source), problem.batch, threads);

  PaddingWriter writer(problem, threads);
  uint32_t end = 0;
  for (int group = 0; group < groups.count; ++group) {
    const core::GroupSpan span = groups.span(end, groups.value(group));
    writer.append(span.first, span.count);
    end += span.count;
  }
  writer.append(end, problem.rows - end);
  writer.finish();
}

}  // namespace lowmm::cpu
