// The one Hopper pipeline. Tiled and streaming kernels differ only in their row of the kernel list.
//
// Roles     T::kGroups consumer warpgroups, each with its own rows of the tile, and then one producer
//           warpgroup, whose four warps load the weights, the tokens, the vectors and the block scales.
// Barriers  Every buffer has a "full" barrier, on which its producers arrive, and an "empty" one, on
//           which each consumer warp arrives: those of every CTA that a multicast writes to. The
//           consumers create them while the producers work out their first loads.
// Launch    The next kernel may start before this one ends. Until wait_for_previous_grid() this one
//           only prefetches into L2 and loads weights that are marked constant.
#pragma once

#include "cuda/hopper/epilogue.cuh"
#include "cuda/hopper/main_loop.cuh"
#include "cuda/hopper/operand_loader.cuh"
#include "cuda/hopper/scale_loader.cuh"
#include "cuda/hopper/tile.cuh"

namespace lowmm::cuda::hopper {

// Every warp calls this once, before it touches shared memory that it has not set up itself.
template <class T>
__device__ __forceinline__ void await_set_up(const Params& params) {
  __syncwarp();
  ptx::sync_cta(T::kThreads);
  if (params.scheduler.cluster_ctas.value() > 1) ptx::sync_cluster();
}

template <class T, bool kWeights>
__device__ __forceinline__ void load_operand(const Params& params, const Seat& seat) {
  if (ptx::elect_one()) ptx::prefetch_map(kWeights ? params.weights.map : params.tokens.map);
  OperandLoader<T, kWeights> loader(params, seat);
  if (ptx::elect_one()) loader.prefetch();
  await_set_up<T>(params);
  if (ptx::elect_one()) loader.run();
}

template <class T>
__device__ __forceinline__ void produce(const Params& params, int warp, int lane) {
  const Seat seat = params.scheduler.seat(static_cast<int>(blockIdx.x));
  if (warp == 0) return load_operand<T, true>(params, seat);
  if (warp == 1) return load_operand<T, false>(params, seat);
  await_set_up<T>(params);
  if (warp == 2) {
    if (params.tma_store && ptx::elect_one()) ptx::prefetch_map(params.out_map);
    load_vectors<T>(params, seat, lane);
  } else if constexpr (T::kPromoted) {
    if (params.has_factors) load_factors<T>(params, seat, lane);
  }
}

template <class T>
__device__ __forceinline__ void consume(const Params& params, const Consumer& self) {
  set_up_shared<T>(params, self.index());
  await_set_up<T>(params);
  const Seat seat = params.scheduler.seat(static_cast<int>(blockIdx.x));
  MainLoop<T> main_loop(params, seat, self);
  Epilogue<T> epilogue(params, seat, self);
  ptx::wait_for_previous_grid();
  for (int tile = seat.cluster; tile < params.scheduler.tiles; tile += params.scheduler.clusters) {
    typename T::Sums sums;
    main_loop.run(sums, seat.steps, [&] { epilogue.between_stages(); });
    epilogue.run(sums);
  }
  epilogue.finish_stores();
}

template <int kIndex>
__global__ void __launch_bounds__(Tile<kIndex>::kThreads, Tile<kIndex>::kResidents)
    gemm_kernel(const __grid_constant__ Params params) {
  using T = Tile<kIndex>;
  if (params.early) ptx::launch_dependents();
  const int warp = uniform(static_cast<int>(threadIdx.x / 32));
  const int lane = static_cast<int>(threadIdx.x % 32);
  if (warp >= T::kWarps) {
    if constexpr (T::kTradesRegisters) ptx::shrink_registers<T::kProducerRegisters>();
    produce<T>(params, warp - T::kWarps, lane);
  } else {
    if constexpr (T::kTradesRegisters) ptx::grow_registers<T::kConsumerRegisters>();
    consume<T>(params, {warp / 4, warp % 4, lane});
  }
}

}  // namespace lowmm::cuda::hopper
