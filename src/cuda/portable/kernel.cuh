// The portable product. A CTA takes one work item at a time. All its warps copy, into a ring of stages, and
// all multiply. One barrier a stage says both that this stage has arrived and that the one before it, which
// the next copies overwrite, has been read. The sums then pass through shared memory, so that neighbouring
// threads store neighbouring outputs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/problem.hpp"
#include "cuda/epilogue.cuh"
#include "cuda/portable/loader.cuh"
#include "cuda/portable/side.hpp"
#include "cuda/portable/warp_tile.cuh"
#include "cuda/portable/work.hpp"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "plan/portable_launch.hpp"

namespace lowmm::cuda::portable {

template <class ArithmeticType, size_t kTileIndex>
struct Config {
  using Arithmetic = ArithmeticType;
  static constexpr planning::PortableTile kTile = planning::kPortableTiles[kTileIndex];
  static constexpr int kTokens = kTile.tokens;
  static constexpr int kWeights = kTile.weights;
  static constexpr int kDepth = kTile.depth;
  static constexpr int kStages = kTile.stages;
  static constexpr int kTokenWarps = kTile.token_warps;
  static constexpr int kWeightWarps = kTile.weight_warps;
  static constexpr int kThreads = kTile.threads();
  static constexpr int kMinCtas = kTile.resident_ctas;
};

struct Parameters {
  Side a;
  Side w;
  bool scales_along_k;
  Work work;
  core::Output out;
};

template <class Config>
__device__ __forceinline__ void main_loop(const Parameters& parameters, const WorkItem& item, std::byte* ring,
                                          WarpTile<Config>& sums) {
  constexpr int kLead = (Config::kStages - 1) * Config::kDepth;
  const Side& a = parameters.a;
  const Side& w = parameters.w;
  const auto stage = [&](int slot) { return ring + slot * w.panel.end; };
  // Scales that do not change along K are applied once, after the last stage.
  const auto promotes = [&](int64_t column) {
    const int64_t end = column + Config::kDepth;
    return end >= item.k_end || (parameters.scales_along_k && end % planning::kPortableBlockK == 0);
  };

  const Loader<Config> tokens(a, {item.batch, item.token, item.tokens});
  const Loader<Config> weights(w, {item.batch, item.weight, item.weights});
  int filling = 0;
#pragma unroll 1
  for (int64_t column = item.k_begin - kLead; column < item.k_end; column += Config::kDepth) {
    ptx::wait_for_copies<Config::kStages - 2>();
    __syncthreads();
    if (const int64_t ahead = column + kLead; ahead < item.k_end) {
      weights.load_panel(ahead, stage(filling));
      tokens.load_panel(ahead, stage(filling));
      if (promotes(ahead)) {
        weights.load_scales(ahead, stage(filling));
        tokens.load_scales(ahead, stage(filling));
      }
    }
    ptx::commit_copies();  // even none, so that the count of groups says which stage has arrived
    filling = filling + 1 == Config::kStages ? 0 : filling + 1;
    if (column < item.k_begin) continue;
    // The stage to be filled next is the oldest one.
    sums.multiply(a, w, stage(filling));
    if (promotes(column)) sums.promote(a, w, stage(filling));
  }
}

template <class Config>
__device__ __forceinline__ void store_tile(const core::Output& out, const WorkItem& item,
                                           const float* staging) {
  const int weight = static_cast<int>(threadIdx.x) % Config::kWeights;
  if (weight >= item.weights) return;
#pragma unroll 1
  for (int token = static_cast<int>(threadIdx.x) / Config::kWeights; token < item.tokens;
       token += Config::kThreads / Config::kWeights) {
    finish(out, item.out_batch, item.token + token, item.weight + weight,
           staging[token * planning::staging_pitch(Config::kWeights) + weight]);
  }
}

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, Config::kMinCtas)
    portable_kernel(const __grid_constant__ Parameters parameters) {
  extern __shared__ uint4 shared[];
  ptx::launch_dependents_and_wait();
  for (int64_t index = blockIdx.x; index < parameters.work.count(); index += gridDim.x) {
    const WorkItem item = parameters.work.item(index);
    WarpTile<Config> sums;
    // Its first barrier also keeps the copies off the previous item's staged sums.
    main_loop(parameters, item, reinterpret_cast<std::byte*>(shared), sums);
    __syncthreads();
    sums.write_totals(reinterpret_cast<float*>(shared));
    __syncthreads();
    store_tile<Config>(parameters.out, item, reinterpret_cast<const float*>(shared));
  }
}

}  // namespace lowmm::cuda::portable
