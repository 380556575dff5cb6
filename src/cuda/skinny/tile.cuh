// A skinny kernel's type as compile-time constants, and a warp's place in its CTA.
#pragma once

#include <array>

#include "cuda/pair_codec.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/shared_memory.cuh"
#include "cuda/skinny/params.hpp"

namespace lowmm::cuda::skinny {

inline constexpr int kTileRows = SkinnyLaunch::kTileRows;
inline constexpr int kBlockDepth = SkinnyLaunch::kBlockDepth;

template <SkinnyLoop kMainLoop, DType kMmaType, int kTokens>
struct Tile {
  static constexpr SkinnyLoop kLoop = kMainLoop;
  static constexpr DType kType = kMmaType;
  static constexpr int kBlockM = kTokens;
  static constexpr int kWarps = SkinnyLaunch::warps(kBlockM);
  static constexpr int kTiles = SkinnyLaunch::warp_tiles(kBlockM);
  static constexpr int kUnits = kBlockM / 8;  // the MMAs along the tokens
  static constexpr int kStepDepth = SkinnyLaunch::step_depth(kLoop);
  static constexpr bool kAtoms = SkinnyLaunch::reads_atoms(kLoop);
  static constexpr bool kTakesFp8 =
      kType == DType::f16 && (kLoop <= SkinnyLoop::int4z_g32 || kLoop == SkinnyLoop::e4m3);
  static constexpr bool kBlockScales = kLoop == SkinnyLoop::e4m3;

  using TileAcc = std::array<ptx::MmaAcc, kUnits>;
  using Acc = std::array<TileAcc, kTiles>;
};

__device__ __forceinline__ int lane() { return static_cast<int>(threadIdx.x % 32); }

// The FP32 value of a word's first or second element.
__device__ __forceinline__ float to_float(uint32_t word, const FloatType& type, int element = 0) {
  const float2 halves = upcast_pair(word, DType::f16);
  if (element == 0) return type.is_f16 ? halves.x : __uint_as_float(__byte_perm(word, 0, type.low));
  return type.is_f16 ? halves.y : __uint_as_float(__byte_perm(word, 0, type.high));
}

struct Warp {
  int index;
  int k_slice;
  int tile;  // its first in a pass; past the pass for a warp with no work
};

// A CTA's share of the weights' rows.
struct Share {
  int first_unit;
  int tiles;
};

}  // namespace lowmm::cuda::skinny
