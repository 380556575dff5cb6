// The portable GEMM: a multistage cp.async pipeline. A CTA takes one work item at a time, and all its warps
// both copy and multiply. One barrier a stage says both that this stage has arrived and that the one before
// it, which the next copies overwrite, has been read. The accumulators then pass through shared memory, so
// that the stores are coalesced.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/problem.hpp"
#include "cuda/epilogue.cuh"
#include "cuda/grouped/redirect.cuh"
#include "cuda/portable/atom_mainloop.cuh"
#include "cuda/portable/kernels.hpp"
#include "cuda/portable/operand_panel.hpp"
#include "cuda/portable/panel_mainloop.cuh"
#include "cuda/portable/work.hpp"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "plan/portable_launch.hpp"
#include "plan/portable_layout.hpp"

namespace lowmm::cuda::portable {

template <class ArithmeticType, size_t kTileIndex>
struct Config {
  using Arithmetic = ArithmeticType;
  static constexpr planning::PortableTile kTile = planning::kPortableTiles[kTileIndex];
  static constexpr int kBlockM = kTile.block_m;
  static constexpr int kBlockN = kTile.block_n;
  static constexpr int kDepth = planning::stage_depth(kTile, Arithmetic::kDequantized);
  static constexpr int kStages = kTile.stages;
  static constexpr int kTokenWarps = kTile.token_warps;
  static constexpr int kWeightWarps = kTile.weight_warps;
  static constexpr int kThreads = kTile.threads();
  static constexpr int kMinCtas = kTile.ctas_per_sm;
  static constexpr bool kAtoms = kTile.atoms;
};

// A Mainloop loads each stage of K in turn, and multiplies it into the warp's accumulators.
template <class Config, class Mainloop>
__device__ __forceinline__ void main_loop(Mainloop& mainloop, const WorkItem& item, std::byte* ring,
                                          int stage_bytes) {
  constexpr int kLead = (Config::kStages - 1) * Config::kDepth;
  int filling = 0;
#pragma unroll 1
  for (int64_t column = item.k_begin - kLead; column < item.k_end; column += Config::kDepth) {
    ptx::wait_for_copies<Config::kStages - 2>();
    __syncthreads();
    if (column + kLead < item.k_end) mainloop.load(column + kLead, ring + filling * stage_bytes);
    ptx::commit_copies();  // even an empty group, so that their count says which stage has arrived
    filling = filling + 1 == Config::kStages ? 0 : filling + 1;
    // The stage to be filled next is the oldest one.
    if (column >= item.k_begin) mainloop.multiply(column, ring + filling * stage_bytes);
  }
}

// Leaves a work item's accumulators in shared memory, for all threads to read.
template <class Config, class Mainloop>
__device__ __forceinline__ void stage_acc(Mainloop& mainloop, const WorkItem& item, std::byte* shared,
                                          int stage_bytes) {
  // The main loop's first barrier also keeps the copies off the previous item's staged accumulators.
  main_loop<Config>(mainloop, item, shared, stage_bytes);
  // PDL: any sooner, and a later GEMM's CTAs would crowd onto the SMs that this one leaves free.
  ptx::launch_dependents();
  __syncthreads();
  mainloop.write_totals(reinterpret_cast<float*>(shared));
  __syncthreads();
}

template <class Config>
__device__ __forceinline__ void store_tile(const core::Output& out, const WorkItem& item,
                                           const float* staging) {
  const int weight = static_cast<int>(threadIdx.x) % Config::kBlockN;
  if (weight >= item.weights) return;
  constexpr int kStep = Config::kThreads / Config::kBlockN;
  const int first = static_cast<int>(threadIdx.x) / Config::kBlockN;
  const float bias = bias_at(out, item.out_batch, item.weight + weight);
  int64_t index = out.values.index(item.out_batch, item.token + first, item.weight + weight);
#pragma unroll 4
  for (int token = first; token < item.tokens; token += kStep, index += kStep * out.values.row_stride) {
    finish(out, index, staging[token * planning::staging_pitch(Config::kBlockN) + weight] + bias);
  }
}

// The same for rows that their group may skip or scatter.
template <class Config>
__device__ __forceinline__ void redirect_tile(const core::Output& out, const core::GroupRule& rule,
                                              const WorkItem& item, const float* staging) {
  const int weight = static_cast<int>(threadIdx.x) % Config::kBlockN;
  if (weight >= item.weights) return;
  const float bias = bias_at(out, item.out_batch, item.weight + weight);
#pragma unroll 1
  for (int token = static_cast<int>(threadIdx.x) / Config::kBlockN; token < item.tokens;
       token += Config::kThreads / Config::kBlockN) {
    finish_redirected(out, rule, static_cast<int>(item.out_batch), item.token + token, item.weight + weight,
                      staging[token * planning::staging_pitch(Config::kBlockN) + weight] + bias);
  }
}

// The shuffle hides the address from the compiler, which would work it out afresh for every copy.
__device__ __forceinline__ std::byte* dynamic_shared_memory() {
  extern __shared__ uint4 shared[];
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  return static_cast<std::byte*>(__cvta_shared_to_generic(__shfl_sync(0xFFFFFFFFU, address, 0)));
}

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, Config::kMinCtas)
    portable_kernel(const __grid_constant__ Parameters parameters) {
  std::byte* const shared = dynamic_shared_memory();
  const RowGroups& groups = parameters.groups;
  if (groups.present()) ptx::wait_for_previous_grid();
  for (int64_t index = blockIdx.x; index < (groups.present() ? groups.count() : parameters.work.count());
       index += gridDim.x) {
    const WorkItem item = groups.present() ? groups.item(index) : parameters.work.item(index);
    std::conditional_t<Config::kAtoms, AtomMainloop<Config>, PanelMainloop<Config>> mainloop(
        parameters.operands, item);
    ptx::wait_for_previous_grid();
    if constexpr (Config::kAtoms) mainloop.read_row_scales(item);
    stage_acc<Config>(mainloop, item, shared, parameters.operands.w.panel.end);
    if (groups.redirects()) {
      redirect_tile<Config>(parameters.out, groups.rule(), item, reinterpret_cast<const float*>(shared));
    } else {
      store_tile<Config>(parameters.out, item, reinterpret_cast<const float*>(shared));
    }
  }
}

}  // namespace lowmm::cuda::portable
