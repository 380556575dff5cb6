// A convolution's epilogue straight from registers, at any strides and with no addend. Neighbouring lanes
// hold neighbouring tokens, so it suits an output whose tokens are contiguous, as in NCDHW, or that has few
// channels.
#pragma once

#include "cuda/hopper/shared.cuh"
#include "cuda/hopper/store_quad.cuh"

namespace lowmm::cuda::hopper {

template <class T, class Element, class Narrow>
__device__ __forceinline__ void store_elements(const Params& params, const Consumer& self,
                                               const typename T::Acc& acc, const Work& work, Narrow narrow) {
  constexpr bool kSwap = T::kSwapAB;
  const core::MutableArray& out = params.out.values;
  // A thread's rows and its columns each come in two runs, of a step of 8. The runs of rows are MMA tiles.
#pragma unroll
  for (int run = 0; run < 2 * T::kMmaTiles; ++run) {
    // The shuffle keeps ptxas from working out the addresses ahead, which spills.
    const Consumer now{0, self.warpgroup, self.warp, __shfl_sync(~0U, self.lane, self.lane)};
    const int row = now.row<T>(run / 2);
    const int column = now.column(0) + run % 2;
    const int weight = work.weight + (kSwap ? row : column);
    const TokenPlace token = place_of<T>(params, work, work.token + (kSwap ? column : row));
    Element* to = static_cast<Element*>(out.data) + token.offset + weight * out.column_stride;
    const int64_t next_half = kSwap ? 8 * out.column_stride : token.down;
    const int64_t next_unit = kSwap ? token.down : 8 * out.column_stride;
    const int rows = kSwap ? params.n - weight : token.left;
    const int columns = kSwap ? token.left : params.n - weight;
#pragma unroll
    for (int unit = 0; unit < T::kUnits; ++unit, to += next_unit) {
      const float* four = &acc[run / 2][4 * unit];
      if (8 * unit < columns && rows > 0) to[0] = narrow(four[run % 2]);
      if (8 * unit < columns && rows > 8) to[next_half] = narrow(four[run % 2 + 2]);
    }
  }
}

template <class T>
__device__ __forceinline__ void store_planes(const Params& params, const Consumer& self,
                                             const typename T::Acc& acc, const Work& work) {
  const DType type = params.out.values.type;
  if (type == DType::f32) return store_elements<T, float>(params, self, acc, work, [](float x) { return x; });
  store_elements<T, uint16_t>(params, self, acc, work, [&](float x) {
    return static_cast<uint16_t>(type == DType::bf16 ? narrow<true>({x}).x : narrow<false>({x}).x);
  });
}

}  // namespace lowmm::cuda::hopper
