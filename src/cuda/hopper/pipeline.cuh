// The one warp-specialized Hopper pipeline. Tiled and streaming kernels differ only in their HopperKernel.
//
// Roles     T::kKSlices K slices of consumers take the stages in turn (split-K inside the CTA). A slice is
//           T::kWarpgroups warpgroups, each with its own rows of the tile. Then comes one producer warpgroup,
//           whose four warps load the weights, the tokens, the epilogue scales and the block scales.
// Barriers  Every buffer has a "full" mbarrier, on which its producers arrive, and an "empty" one, on which
//           its consumers arrive: for a stage, a warp at a time, from every CTA that a multicast writes to.
//           The consumers initialize them while the producers work out their first loads.
// PDL       The next kernel may start before this one ends. Until wait_for_previous_grid() this one only
//           prefetches into L2 and loads weights that are marked constant. A grouped GEMM loads nothing until
//           its groups' sizes may be read.
#pragma once

#include "cuda/hopper/epilogue.cuh"
#include "cuda/hopper/halo_loader.cuh"
#include "cuda/hopper/operand_loader.cuh"
#include "cuda/hopper/scale_loader.cuh"
#include "cuda/hopper/tile.cuh"
#include "cuda/hopper/token_gatherer.cuh"
#include "cuda/hopper/token_upcaster.cuh"

namespace lowmm::cuda::hopper {

// Every warp calls this once, before it touches shared memory that it has not set up itself.
template <class T>
__device__ __forceinline__ void await_set_up(const Params& params) {
  __syncwarp();
  ptx::sync_cta(T::kThreads);
  if (params.scheduler.cluster_ctas.value() > 1) ptx::sync_cluster();
}

template <class T, bool kWeights>
__device__ __forceinline__ void load_operand(const Params& params, const CtaCoord& cta) {
  if (ptx::elect_one()) ptx::prefetch_map(kWeights ? params.weights.map : params.tokens.map);
  if constexpr (T::kHalo && !kWeights) {
    await_set_up<T>(params);
    if (ptx::elect_one()) load_halos<T>(params, cta);
  } else {
    OperandLoader<T, kWeights> loader(params, cta);
    if (ptx::elect_one()) loader.prefetch();
    await_set_up<T>(params);
    if (ptx::elect_one()) loader.run();
  }
}

template <class T>
__device__ __forceinline__ void produce(const Params& params, int warp, int lane) {
  const CtaCoord cta = params.scheduler.coord(static_cast<int>(blockIdx.x));
  if (warp == 0) return load_operand<T, true>(params, cta);
  if (warp == 1 && !(T::kMayUpcast && params.upcasts) && !(T::kMayGather && params.gathers))
    return load_operand<T, false>(params, cta);

  await_set_up<T>(params);

  if (T::kMayGather && warp == 1) {
    TokenGatherer<T>(params, cta, lane).run();
  } else if (T::kMayUpcast && warp == 1) {
    ptx::wait_for_previous_grid();
    ptx::launch_dependents();
  } else if (warp == 2) {
    if (params.tma_store && ptx::elect_one()) ptx::prefetch_map(params.out_map);
    load_epilogue_scales<T>(params, cta, lane);
  } else if constexpr (T::kScalePlaneBytes > 0 && !T::kConvolves) {
    if (params.has_block_scales) load_block_scales<T>(params, cta, lane);
  }
}

template <class T>
__device__ __forceinline__ bool is_idle(const Work& work, const Consumer& self) {
  return uniform(work.end - work.token) <= self.mma_row<T>(0);
}

template <class T>
__device__ __forceinline__ void consume(const Params& params, const Consumer& self) {
  set_up_shared<T>(params, self.number<T>());
  if (!T::kConvolves && params.has_groups && self.number<T>() == 0) write_group_table<T>(params, self.lane);
  await_set_up<T>(params);
  const CtaCoord cta = params.scheduler.coord(static_cast<int>(blockIdx.x));
  const WorkList<T> list(params, cta);
  typename T::Loop main_loop(params, cta, self);
  Epilogue<T> epilogue(params, cta, self);
  if constexpr (T::kMayUpcast) {
    if (params.upcasts) TokenUpcaster<T>(params, cta).run();
  }
  ptx::wait_for_previous_grid();
  for (int tile = cta.cluster; tile < uniform(list.count()); tile += params.scheduler.clusters) {
    if constexpr (T::kSkipsRows) {
      if (params.has_groups && is_idle<T>(list.work(tile), self)) {
        main_loop.skip(cta.steps);
        epilogue.skip();
        continue;
      }
    }
    typename T::Acc acc;
    const Steps steps =
        T::kGroupsDivideK
            ? Steps{T::kSpans ? uniform(list.steps(tile).first) : 0, uniform(list.steps(tile).count)}
            : Steps{cta.steps.first, ceil_div(cta.steps.count - self.k_slice, T::kKSlices)};
    // Without this ptxas sees a path that skips the main loops, and serializes the wgmmas.
    __builtin_assume(steps.count > 0);
    if constexpr (T::kSpans) main_loop.keep_to(list.span(tile));
    main_loop.run(acc, steps, [&] { epilogue.between_stages(); });
    constexpr bool kMustReduce = T::kKSlices > 1 || (T::kGated && !T::kHoldsPairs);
    if constexpr (T::kStreaming) {
      if (kMustReduce || params.split_k_epilogue) return epilogue.add_parts(acc);
    }
    if constexpr (!kMustReduce) epilogue.run(acc);
  }
  epilogue.finish_stores();
}

template <class T>
__device__ __forceinline__ void run_pipeline(const Params& params) {
  if (params.pdl_early) ptx::launch_dependents();
  if (T::kStreaming && static_cast<int>(blockIdx.x) >= params.working_ctas) return ptx::hold_place();
  if (params.condition.skips()) return;
  const int warp = uniform(static_cast<int>(threadIdx.x / 32));
  const int lane = static_cast<int>(threadIdx.x % 32);
  if (warp >= T::kWarps) {
    if constexpr (T::kTradesRegisters) ptx::shrink_registers<T::kProducerRegisters>();
    produce<T>(params, warp - T::kWarps, lane);
  } else {
    if constexpr (T::kTradesRegisters) ptx::grow_registers<T::kConsumerRegisters>();
    const int k_slice = T::kKSlices == 1 ? 0 : warp / T::kSliceWarps;
    consume<T>(params, {k_slice, warp / 4 - k_slice * T::kWarpgroups, warp % 4, lane});
  }
}

}  // namespace lowmm::cuda::hopper
