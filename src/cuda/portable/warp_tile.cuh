// One warp's share of a tile's sums.
#pragma once

#include <array>
#include <cstddef>

#include "cuda/portable/decoder.cuh"
#include "cuda/portable/side.hpp"
#include "cuda/ptx/mma.cuh"
#include "plan/portable_layout.hpp"

namespace lowmm::cuda::portable {

template <class Config>
class WarpTile {
  using Arithmetic = typename Config::Arithmetic;
  static constexpr int kWeights = Config::kWeights / Config::kWeightWarps;
  static constexpr int kTokens = Config::kTokens / Config::kTokenWarps;
  static constexpr int kWeightMmas = kWeights / (2 * kFragmentRows);
  static constexpr int kTokenMmas = kTokens / kFragmentRows;
  static constexpr int kOwnWeights = 2 * kWeightMmas;
  static constexpr int kOwnTokens = 2 * kTokenMmas;
  using Sums = std::array<std::array<ptx::MmaSums, kTokenMmas>, kWeightMmas>;

 public:
  // Adds a stage's products to the unscaled sums.
  __device__ __forceinline__ void multiply(const Side& a, const Side& w, const std::byte* stage) {
#pragma unroll
    for (int plane = 0; plane < Config::kDepth / planning::PanelLayout::kPlaneDepth; ++plane) {
      const auto tokens = decode<Arithmetic, kTokenMmas>(a, stage, plane, first_token());
      const auto weights = decode<Arithmetic, 2 * kWeightMmas>(w, stage, plane, first_weight());
#pragma unroll
      for (int step = 0; step < Arithmetic::kSteps; ++step) {
#pragma unroll
        for (int i = 0; i < kWeightMmas; ++i) {
          const uint2 upper = Arithmetic::operand(weights[2 * i], step, w.type);
          const uint2 lower = Arithmetic::operand(weights[2 * i + 1], step, w.type);
#pragma unroll
          for (int j = 0; j < kTokenMmas; ++j) {
            Arithmetic::mma(unscaled_[i][j], upper, lower, Arithmetic::operand(tokens[j], step, a.type));
          }
        }
      }
    }
  }

  // Moves the unscaled sums to the totals, under the scales that the stage holds.
  __device__ __forceinline__ void promote(const Side& a, const Side& w, const std::byte* stage) {
    const auto token_scales = scales<kOwnTokens>(a, stage, own_token);
    const auto weight_scales = scales<kOwnWeights>(w, stage, own_weight);
    for_each_sum([&](int token, int weight, float& total, float& unscaled) {
      total += unscaled * (token_scales[token] * weight_scales[weight]);
      unscaled = 0;
    });
  }

  __device__ __forceinline__ void write_totals(float* staging) {
    for_each_sum([&](int token, int weight, float& total, float& /*unscaled*/) {
      staging[own_token(token) * planning::staging_pitch(Config::kWeights) + own_weight(weight)] = total;
    });
  }

 private:
  __device__ __forceinline__ static int warp() { return static_cast<int>(threadIdx.x / 32); }
  __device__ __forceinline__ static int first_token() { return warp() / Config::kWeightWarps * kTokens; }
  __device__ __forceinline__ static int first_weight() { return warp() % Config::kWeightWarps * kWeights; }

  // Where in the tile this thread's tokens and weights lie.
  __device__ __forceinline__ static int own_token(int index) {
    return first_token() + static_cast<int>(threadIdx.x % 4) * 2 + index / 2 * kFragmentRows + index % 2;
  }
  __device__ __forceinline__ static int own_weight(int index) {
    return first_weight() + static_cast<int>(threadIdx.x % 32 / 4) + index * kFragmentRows;
  }

  template <int kCount, class RowOf>
  __device__ __forceinline__ static std::array<float, kCount> scales(const Side& side, const std::byte* stage,
                                                                     RowOf row_of) {
    const auto* staged = reinterpret_cast<const float*>(stage + side.panel.scales);
    std::array<float, kCount> own;
#pragma unroll
    for (int i = 0; i < kCount; ++i) own[i] = side.scales.present() ? staged[row_of(i)] : 1.0F;
    return own;
  }

  // Calls visit(index of the own token, index of the own weight, total, unscaled sum).
  template <class Visit>
  __device__ __forceinline__ void for_each_sum(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kWeightMmas; ++i) {
#pragma unroll
      for (int j = 0; j < kTokenMmas; ++j) {
#pragma unroll
        for (int sum = 0; sum < 4; ++sum) {
          visit(2 * j + sum % 2, 2 * i + sum / 2, totals_[i][j][sum], unscaled_[i][j][sum]);
        }
      }
    }
  }

  Sums totals_{};
  Sums unscaled_{};
};

}  // namespace lowmm::cuda::portable
