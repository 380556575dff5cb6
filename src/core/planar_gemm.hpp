// A pointwise convolution from NCDHW to NCDHW, as a GEMM with its operands swapped: the filter is A, the
// planes of x are an N-major W, and the output is row-major. Its bias goes by rows, which only Hopper's
// kernels for transposed weights take.
#pragma once

#include <utility>

#include "core/conv_problem.hpp"

namespace lowmm::core {

inline bool has_planar_gemm(const ConvProblem& conv) {
  const MutableArray& out = conv.out.values;
  return conv.shape.pointwise() && conv.fp4_block == 0 && conv.x.type == conv.operands &&
         element_bits(conv.operands) == 16 && conv.x.channel_stride != 1 && conv.x.place_stride() == 1 &&
         out.row_stride == 1 && out.column_stride != 1;
}

// `filter` is a matrix in the order of taps.
inline GemmProblem planar_gemm(const ConvProblem& conv, const Matrix& filter) {
  const ConvShape& shape = conv.shape;
  const Volume& x = conv.x;
  GemmProblem gemm{.batch = shape.batch,
                   .m = shape.filters,
                   .n = shape.pixels(),
                   .k = shape.channels,
                   .a = filter,
                   .w = {{x.data, x.type, x.outer_stride, 1, x.channel_stride},
                         {},
                         {x.type},
                         shape.pixels(),
                         shape.channels},
                   .out = conv.out,
                   .device = conv.device};
  gemm.a.k = gemm.k;  // which leaves out only zeros
  MutableArray& out = gemm.out.values;
  if (conv.batch_merged && shape.batch > 1) out.batch_stride = shape.pixels();
  std::swap(out.row_stride, out.column_stride);
  std::swap(gemm.out.bias.row_stride, gemm.out.bias.column_stride);
  return gemm;
}

}  // namespace lowmm::core
