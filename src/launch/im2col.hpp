// The GEMMs that compute a convolution from a matrix in memory: x itself, or a chunk of its windows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/conv_problem.hpp"
#include "core/planar_gemm.hpp"
#include "plan/schedule.hpp"

namespace lowmm::launch {

// The pixels of x are evenly spaced. Unless its channels are last, core::has_planar_gemm() holds.
inline core::GemmProblem pointwise_gemm(const core::ConvProblem& conv) {
  const core::Volume& x = conv.x;
  core::Matrix weights = conv.filter.as_matrix(conv.filter_layout(core::FilterOrder::taps));
  if (x.channel_stride != 1) return core::planar_gemm(conv, weights);
  weights.k = x.channels;  // which leaves out only zeros
  core::GemmProblem gemm = conv.gemm(weights);
  const int64_t pitch = conv.shape.pixels() == 1 ? x.outer_stride : x.place_stride().value_or(0);
  gemm.a.elements = {x.data, x.type, conv.batch_merged ? 0 : x.outer_stride, pitch, 1};
  return gemm;
}

// Calls visit(the chunk's first window, its GEMM). Each GEMM reads its windows from `rows`.
template <class Visit>
void for_each_chunk(const core::ConvProblem& conv, const planning::Im2colLaunch& launch, std::byte* rows,
                    const Visit& visit) {
  const core::GemmProblem whole = conv.gemm(launch.order);
  for (int64_t batch = 0; batch < whole.batch; batch += launch.batches) {
    for (int64_t row = 0; row < whole.m; row += launch.rows) {
      core::GemmProblem chunk = whole;
      chunk.batch = std::min(launch.batches, whole.batch - batch);
      chunk.a.rows = chunk.m = std::min(launch.rows, whole.m - row);
      chunk.a.elements = {rows, conv.operands, chunk.batch > 1 ? chunk.m * launch.pitch : 0, launch.pitch, 1};
      core::MutableArray& out = chunk.out.values;
      out.data = static_cast<std::byte*>(out.data) + core::bytes_of(out.type, out.index(batch, row, 0));
      if (chunk.batch == 1) out.batch_stride = 0;
      visit(batch * whole.m + row, chunk);
    }
  }
}

// A chunk's GEMM as a convolution: each row is a pixel whose channels are its window. The filter is packed.
inline core::ConvProblem one_tap_conv(core::ConvProblem conv, const core::GemmProblem& chunk) {
  const core::Array& rows = chunk.a.elements;
  conv.x = core::channels_last(const_cast<void*>(rows.data), rows.type, chunk.batch, rows.row_stride,
                               {1, 1, static_cast<int>(chunk.m)}, rows.row_stride)
               .readable();
  conv.shape = core::ConvShape::identity(conv.x);
  conv.shape.filters = chunk.n;
  conv.filter.elements.channels = conv.shape.channels = static_cast<int>(chunk.k);
  conv.filter.elements.dims = {1, 1, 1};
  conv.filter.packing = core::kTapPacking;
  conv.out = chunk.out;
  conv.batch_merged = chunk.batch == 1;
  return conv;
}

}  // namespace lowmm::launch
