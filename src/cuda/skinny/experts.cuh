// The expert kernel: one GEMM of an expert layer for few tokens, on the skinny kernel's panel and main loops.
//
// Work      Every CTA routes and sorts the choices for itself, and takes an equal share of the tiles of the
//           experts that were chosen. So the layer needs no launch before its first GEMM.
// Warps     Each takes one K slice of one tile in a pass. The panel holds the rows of the current batch.
// Combine   With very few tokens a batch of the second GEMM is one token, whose experts the warps share out.
//           The sum over the warps is then the combine.
// PDL       The second GEMM knows the routing at once, and fills its rings while the first runs.
#pragma once

#include "cuda/skinny/expert_epilogue.cuh"
#include "cuda/skinny/expert_ring.cuh"
#include "cuda/skinny/loops.cuh"

namespace lowmm::cuda::skinny {

template <class T>
__device__ __forceinline__ void multiply_pass(const ExpertParams& params, const Pass& pass, int warp,
                                              Panel<T>& panel, ExpertRing<T>& ring, ptx::MmaAcc& acc) {
  const Params& layer = params.layer;
  const Job job = pass.job(warp);
  const bool works = pass.works(job);
  if (works) ExpertEpilogue<T>(params, pass, job).prefetch();
  LoopOf<T> loop(layer, Pass::row(params, job) / 8 * 8);
  int column = job.k_slice * T::kStepDepth;  // counts from the panel's first
#pragma unroll 1
  for (int block = 0; block < layer.blocks; block += layer.panel_blocks) {
    if (pass.opens_batch() || layer.last_panel > 0) {
      panel.aim(pass.batch().rows, pass.sources_at());
      panel.request(block, pass.opens_batch());
      panel.finish(block, pass.opens_batch());
    }
    const int columns = layer.panel_blocks * kBlockDepth;
    const int end = works ? min(columns, layer.tokens.k - block * kBlockDepth) : 0;
#pragma unroll 1
    for (; column < end; column += job.k_slices * T::kStepDepth) {
      loop.read(ring.take());
      ring.refill();
      loop.multiply(acc, column);
    }
    column = works ? column - columns : 0;
  }
}

template <SkinnyLoop kLoop, DType kType>
__global__ void __launch_bounds__(32 * kWarps, 2)
    skinny_expert_kernel(const __grid_constant__ ExpertParams params) {
  using T = Tile<kLoop, kType, /*kForExperts=*/true>;
  BatchLister(params).run();
  Pass pass(params);
  if (!pass.exists()) return ptx::hold_place();
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);
  ExpertRing<T> ring(params, warp);
  Panel<T> panel(params.layer);
  ring.start();
#pragma unroll 1
  do {
    ptx::MmaAcc acc{};
    multiply_pass(params, pass, warp, panel, ring, acc);
    const Job job = pass.job(warp);
    ExpertEpilogue<T> epilogue(params, pass, job);
    epilogue.load_addends();
    if (pass.works(job)) epilogue.scale(acc, LoopOf<T>::kGain);
    if (!pass.opens_batch()) __syncthreads();  // the previous pass's partials have been read
    if (pass.works(job)) epilogue.send(acc, warp);
    __syncthreads();
    epilogue.store();
    pass.advance(job);
  } while (pass.exists());
}

template <DType kType>
ExpertKernel expert_kernel_of(SkinnyLoop loop) {
  return with_loop(loop,
                   [&]<SkinnyLoop kLoop>() -> ExpertKernel { return skinny_expert_kernel<kLoop, kType>; });
}

}  // namespace lowmm::cuda::skinny
