// The one Hopper pipeline. Tiled and streaming kernels differ only in their row of the kernel list.
//
// Roles     T::kGroups consumer warpgroups, each with its own rows of the tile, and then one producer
//           warpgroup, whose four warps load the weights, the tokens, the vectors and the block scales.
// Barriers  Every buffer has a "full" barrier, on which its producers arrive, and an "empty" one, on
//           which each consumer warp arrives: those of every CTA that a multicast writes to.
// Launch    The next kernel may start at once. Before wait_for_previous_grid() this one only
//           prefetches into L2 and loads weights that are marked constant.
#pragma once

#include "cuda/hopper/epilogue.cuh"
#include "cuda/hopper/main_loop.cuh"
#include "cuda/hopper/operand_loader.cuh"
#include "cuda/hopper/scale_loader.cuh"
#include "cuda/hopper/tile.cuh"

namespace lowmm::cuda::hopper {

template <class T>
__device__ __forceinline__ void produce(const Params& params, int warp, int lane) {
  const Seat seat = params.scheduler.seat(static_cast<int>(blockIdx.x));
  if (warp == 0) {
    if (ptx::elect_one()) load_operand<T, true>(params, seat);
  } else if (warp == 1) {
    if (ptx::elect_one()) load_operand<T, false>(params, seat);
  } else if (warp == 2) {
    if (params.has_vectors) load_vectors<T>(params, seat, lane);
  } else if constexpr (T::kPromoted) {
    load_factors<T>(params, seat, lane);
  }
}

template <class T>
__device__ __forceinline__ void consume(const Params& params, const Consumer& self) {
  const Seat seat = params.scheduler.seat(static_cast<int>(blockIdx.x));
  MainLoop<T> main_loop(params, seat, self);
  Epilogue<T> epilogue(params, seat, self);
  ptx::wait_for_previous_grid();
  params.scheduler.for_each(seat, [&](const Work& work) {
    typename T::Sums sums;
    main_loop.run(sums, work.steps, [&] { epilogue.between_stages(); });
    epilogue.run(sums, work);
  });
  epilogue.finish_stores();
}

template <int kIndex>
__global__ void __launch_bounds__(Tile<kIndex>::kThreads, Tile<kIndex>::kResidents)
    gemm_kernel(const __grid_constant__ Params params) {
  using T = Tile<kIndex>;
  if ((params.hints & 16) == 0) ptx::launch_dependents();
  // The shuffle tells the compiler that this is uniform, so descriptors stay in uniform registers.
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x) / 32, 0);
  const int lane = static_cast<int>(threadIdx.x % 32);
  if (warp == T::kWarps && ptx::elect_one()) {
    ptx::prefetch_map(params.weights.map);
    ptx::prefetch_map(params.tokens.map);
    if (params.tma_store) ptx::prefetch_map(params.out_map);
  }
  set_up_shared<T>(params);
  __syncthreads();
  if (params.scheduler.cluster_ctas.value() > 1) ptx::sync_cluster();

  if (warp >= T::kWarps) {
    if constexpr (T::kTradesRegisters) ptx::shrink_registers<T::kProducerRegisters>();
    produce<T>(params, warp - T::kWarps, lane);
  } else {
    if constexpr (T::kTradesRegisters) ptx::grow_registers<T::kConsumerRegisters>();
    consume<T>(params, {warp / 4, warp % 4, lane});
  }
}

}  // namespace lowmm::cuda::hopper
