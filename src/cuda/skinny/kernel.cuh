// The skinny kernel: a whole linear layer for up to 8 tokens, by mma.sync and cp.async.
//
// Work      Each SM has one CTA, which takes whole rows of the weights in tiles of 16, and reads all the
//           tokens. So no CTA waits for another, and the norm and the quantizer need no launch of their own.
// Warps     Each takes one K slice of one tile. A CTA with more tiles than its warps can take makes several
//           passes. Where the panel holds only a part of K, each pass refills it.
// PDL       A CTA leaves half of its SM to the next kernel, and releases that at once. It fills its rings
//           with constant weights while the previous kernel runs.
#pragma once

#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/skinny/epilogue.cuh"
#include "cuda/skinny/loops.cuh"

namespace lowmm::cuda::skinny {

template <SkinnyLoop kLoop, DType kType>
__global__ void __launch_bounds__(32 * kWarps, 2) skinny_kernel(const __grid_constant__ Params params) {
  using T = Tile<kLoop, kType>;
  ptx::launch_dependents();
  const auto cta = static_cast<int>(blockIdx.x);
  const Share share{cta * params.units + min(cta, params.extra_units),
                    (params.units + (cta < params.extra_units ? 1 : 0)) << params.pair_shift};
  if (share.tiles == 0) return ptx::hold_place();
  const int index = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);
  Warp warp{index, index, 0};
  warp.tile = params.k_slices.divide(warp.k_slice);

  WeightRing<T> ring(params, share, warp);
  Panel<T> panel(params);
  LoopOf<T> loop(params, 0);
  if (!params.weights.constant) ptx::wait_for_previous_grid();
  ring.start();
  panel.prefetch();
  Epilogue<T>(params, share, 0).prefetch();

#pragma unroll 1
  for (int first_tile = 0; first_tile < share.tiles; first_tile += params.pass_tiles) {
    const bool works = warp.tile < min(params.pass_tiles, share.tiles - first_tile);
    ptx::MmaAcc acc{};
    int column = warp.k_slice * T::kStepDepth;  // counts from the panel's first
#pragma unroll 1
    for (int block = 0; block < params.blocks; block += params.panel_blocks) {
      const bool fills = first_tile == 0 || params.last_panel > 0;
      Epilogue<T> epilogue(params, share, first_tile);
      if (fills) panel.request(block, first_tile == 0);
      if (block == 0) epilogue.load();
      if (fills) panel.finish(block, first_tile == 0);
      if (block == 0) epilogue.keep();
      const int columns = params.panel_blocks * kBlockDepth;
      const int end = works ? min(columns, params.tokens.k - block * kBlockDepth) : 0;
#pragma unroll 1
      for (; column < end; column += params.k_slices.value() * T::kStepDepth) {
        loop.read(ring.take());
        ring.refill();
        loop.multiply(acc, column);
      }
      column = works ? column - columns : 0;
    }
    if (works) send_partials(params, acc, warp.index, 0, params.tokens.count);
    Epilogue<T> epilogue(params, share, first_tile);
    __syncthreads();
    epilogue.store(LoopOf<T>::kGain);
    if (first_tile + params.pass_tiles < share.tiles) __syncthreads();
  }
}

template <DType kType>
Kernel kernel_of(SkinnyLoop loop) {
  return with_loop(loop, [&]<SkinnyLoop kLoop>() -> Kernel { return skinny_kernel<kLoop, kType>; });
}

}  // namespace lowmm::cuda::skinny
