// One warp's share of a tile's accumulators.
#pragma once

#include <array>

#include "cuda/portable/dequantizer.cuh"
#include "cuda/ptx/mma.cuh"
#include "plan/portable_layout.hpp"

namespace lowmm::cuda::portable {

template <class Config>
struct WarpTile {
  static constexpr int kBlockN = Config::kBlockN / Config::kWeightWarps;
  static constexpr int kBlockM = Config::kBlockM / Config::kTokenWarps;
  static constexpr int kWeightMmas = kBlockN / (2 * kFragmentRows);
  static constexpr int kTokenMmas = kBlockM / kFragmentRows;
  static constexpr int kOwnWeights = 2 * kWeightMmas;
  static constexpr int kOwnTokens = 2 * kTokenMmas;

  template <class MmaAcc>
  struct Acc {
    std::array<std::array<MmaAcc, kTokenMmas>, kWeightMmas> mmas{};

    // The indices count this thread's own tokens and weights.
    __device__ __forceinline__ auto& at(int token, int weight) {
      return mmas[weight / 2][token / 2][weight % 2 * 2 + token % 2];
    }
  };
  using Totals = Acc<ptx::MmaAcc>;

  __device__ __forceinline__ static int warp() { return static_cast<int>(threadIdx.x / 32); }
  __device__ __forceinline__ static int first_token() { return warp() / Config::kWeightWarps * kBlockM; }
  __device__ __forceinline__ static int first_weight() { return warp() % Config::kWeightWarps * kBlockN; }

  // Where in the tile this thread's tokens and weights lie.
  __device__ __forceinline__ static int own_token(int index) {
    return first_token() + static_cast<int>(threadIdx.x % 4) * 2 + index / 2 * kFragmentRows + index % 2;
  }
  __device__ __forceinline__ static int own_weight(int index) {
    return first_weight() + static_cast<int>(threadIdx.x % 32 / 4) + index * kFragmentRows;
  }

  // Calls visit(index of the own token, index of the own weight).
  template <class Visit>
  __device__ __forceinline__ static void for_each_sum(const Visit& visit) {
#pragma unroll
    for (int weight = 0; weight < kOwnWeights; ++weight) {
#pragma unroll
      for (int token = 0; token < kOwnTokens; ++token) visit(token, weight);
    }
  }

  __device__ __forceinline__ static void write(Totals& totals, float factor, float* staging) {
    for_each_sum([&](int token, int weight) {
      staging[own_token(token) * planning::staging_pitch(Config::kBlockN) + own_weight(weight)] =
          totals.at(token, weight) * factor;
    });
  }
};

}  // namespace lowmm::cuda::portable
