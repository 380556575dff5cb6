// The epilogue for FP32 outputs whose tokens are contiguous, as in NCDHW. Neighbouring lanes hold
// neighbouring tokens, so the accumulators are stored straight from registers in whole sectors.
#pragma once

#include "cuda/hopper/shared.cuh"

namespace lowmm::cuda::hopper {

template <class T>
__device__ __forceinline__ void store_planes(const Params& params, const Consumer& self,
                                             const typename T::Acc& acc, const Work& work) {
  constexpr bool kSwap = T::kSwapAB;
  const core::MutableArray& out = params.out.values;
  const int64_t row_stride = kSwap ? out.column_stride : 1;
  const int64_t column_stride = kSwap ? 1 : out.column_stride;
  const int column = (kSwap ? work.token : work.weight) + self.column(0);
  const int columns_left = (kSwap ? work.end : params.n) - column;
#pragma unroll
  for (int half = 0; half < 2 * T::kMmaTiles; ++half) {
    const int row = (kSwap ? work.weight : work.token) + self.row<T>(half / 2) + half % 2 * 8;
    const int left = row < (kSwap ? params.n : work.end) ? columns_left : 0;
    float* to = static_cast<float*>(out.data) + work.batch * out.batch_stride + row * row_stride +
                column * column_stride;
#pragma unroll
    for (int unit = 0; unit < T::kUnits; ++unit, to += 8 * column_stride) {
      const float* pair = &acc[half / 2][4 * unit + half % 2 * 2];
      if (8 * unit < left) to[0] = pair[0];
      if (8 * unit + 1 < left) to[column_stride] = pair[1];
    }
    __syncwarp();  // keeps ptxas from working out all the addresses first
  }
}

}  // namespace lowmm::cuda::hopper
