// A skinny kernel's type as compile-time constants, and a warp's place in its CTA.
#pragma once

#include "cuda/atom_mma.cuh"
#include "cuda/pair_codec.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/shared_memory.cuh"
#include "cuda/skinny/params.hpp"

namespace lowmm::cuda::skinny {

inline constexpr int kTileRows = SkinnyLaunch::kTileRows;
inline constexpr int kWarps = SkinnyLaunch::kWarps;
inline constexpr int kBlockDepth = SkinnyLaunch::kBlockDepth;

template <SkinnyLoop kMainLoop, DType kMmaType, bool kForExperts = false>
struct Tile {
  static constexpr bool kExperts = kForExperts;
  static constexpr SkinnyLoop kLoop = kMainLoop;
  static constexpr DType kType = kMmaType;
  static constexpr int kStepDepth = SkinnyLaunch::step_depth(kLoop);
  static constexpr bool kAtoms = SkinnyLaunch::reads_atoms(kLoop);
  static constexpr bool kTakesFp8 =
      kType == DType::f16 && (kLoop <= SkinnyLoop::mxfp4 || kLoop == SkinnyLoop::e4m3);
  static constexpr bool kEpilogueScales = kLoop >= SkinnyLoop::nvfp4 && kLoop != SkinnyLoop::half;
  static constexpr bool kBlockScales = kLoop == SkinnyLoop::e4m3 || kLoop == SkinnyLoop::int8;
};

// Calls visit.operator()<loop>(), and so instantiates it for the loops from kLoop on.
template <SkinnyLoop kLoop = SkinnyLoop::int4, class Visit>
auto with_loop(SkinnyLoop loop, const Visit& visit) {
  if constexpr (kLoop != SkinnyLoop::half) {
    if (loop != kLoop) return with_loop<static_cast<SkinnyLoop>(static_cast<int>(kLoop) + 1)>(loop, visit);
  }
  return visit.template operator()<kLoop>();
}

__device__ __forceinline__ int lane() { return static_cast<int>(threadIdx.x % 32); }

// threadIdx.x, but the compiler hoists nothing that follows from it. The main loop has no register to spare,
// and a spilled one comes back from L2.
__device__ __forceinline__ uint32_t fresh_thread_index() {
  uint32_t thread = threadIdx.x;
  asm volatile("" : "+r"(thread));
  return __shfl_sync(~0U, thread, thread);
}

// The offset in the panel of a token's 16 bytes number `piece`. Reading eight tokens' has no bank conflict.
__device__ __forceinline__ int panel_offset(const Params& params, int token, int piece) {
  return token * params.shared.panel_pitch + 16 * (piece ^ token & 7);
}

// The offset in shared memory of a token's scale for a block of the panel.
__device__ __forceinline__ int panel_scale_offset(const Params& params, int token, int block) {
  return params.shared.panel_scales + 4 * (block * SkinnyLaunch::kMostPanelRows + token);
}

struct Warp {
  int index;
  int k_slice;
  int tile;  // in a pass; past the pass for a warp with no work
};

// A CTA's share of the weights' rows.
struct Share {
  int first_unit;
  int tiles;
};

}  // namespace lowmm::cuda::skinny
