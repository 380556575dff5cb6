// The main loop for any two operands, each staged as a panel. Scales multiply accumulators and not elements,
// so that no element is rounded or can leave the range of a 16-bit type.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/portable/dequantizer.cuh"
#include "cuda/portable/loader.cuh"
#include "cuda/portable/operand_panel.hpp"
#include "cuda/portable/warp_tile.cuh"
#include "cuda/portable/work.hpp"
#include "plan/portable_layout.hpp"

namespace lowmm::cuda::portable {

template <class Config, class TokenLoader = Loader<Config, Config::kBlockM>>
class PanelMainloop {
  using Arithmetic = typename Config::Arithmetic;
  using Tile = WarpTile<Config>;
  static constexpr int kPlaneDepth = planning::PanelLayout::kPlaneDepth;
  static constexpr int kPlanes = Config::kDepth / kPlaneDepth;

 public:
  // `extra` is for the loader of the tokens.
  template <class... Extra>
  __device__ __forceinline__ PanelMainloop(const Operands& operands, const WorkItem& item,
                                           const Extra&... extra)
      : operands_(operands),
        k_end_(item.k_end),
        tokens_(operands.a, {item.batch, item.token, item.tokens}, extra...),
        weights_(operands.w, {item.batch, item.weight, item.weights}) {}

  __device__ __forceinline__ void load(int64_t column, std::byte* stage) const {
    weights_.load_panel(column, stage);
    tokens_.load_panel(column, stage);
    if (promotes(column, kPlanes - 1)) {
      weights_.load_scales(column, stage);
      tokens_.load_scales(column, stage);
    }
  }

  __device__ __forceinline__ void multiply(int64_t column, const std::byte* stage) {
    constexpr DType kType = Arithmetic::kDequantized;
    const DType a = operands_.a.panel.type;
    const DType w = operands_.w.panel.type;
#pragma unroll 1
    for (int plane = 0; plane < kPlanes; ++plane) {
      // With nothing to convert or to scale on the way, one plane's loads overlap another's MMAs.
      if (a == kType && w == kType && operands_.promotion_mask >= Config::kDepth - 1) {
#pragma unroll
        for (int part = 0; part < kPlanes * Arithmetic::kParts; ++part) {
          multiply_part(stage, part / Arithmetic::kParts, part % Arithmetic::kParts, kType, kType);
        }
        plane = kPlanes - 1;
      } else {
#pragma unroll 1
        for (int part = 0; part < Arithmetic::kParts; ++part) multiply_part(stage, plane, part, a, w);
      }
      if (promotes(column, plane)) promote(stage, plane);
    }
  }

  __device__ __forceinline__ void write_totals(float* staging) { Tile::write(totals_, 1.0F, staging); }

 private:
  // Whether a promotion follows this plane of the stage that starts at `column`.
  __device__ __forceinline__ bool promotes(int64_t column, int plane) const {
    const uint32_t end = static_cast<uint32_t>(column) + (plane + 1) * kPlaneDepth;
    return (end & operands_.promotion_mask) == 0 ||
           (plane == kPlanes - 1 && column + Config::kDepth >= k_end_);
  }

  template <size_t kCount>
  __device__ __forceinline__ static auto fragments(const planning::PanelLayout& panel, const std::byte* stage,
                                                   int plane, int part, int row, DType type) {
    const std::byte* run = stage + panel.offset(row, 0) + plane * panel.plane_bytes;
    return Arithmetic::read(FragmentRun<kCount, Arithmetic::kParts>{run, part}, type);
  }

  __device__ __forceinline__ void multiply_part(const std::byte* stage, int plane, int part, DType a,
                                                DType w) {
    const auto tokens =
        fragments<Tile::kTokenMmas>(operands_.a.panel, stage, plane, part, Tile::first_token(), a);
    const auto weights =
        fragments<Tile::kOwnWeights>(operands_.w.panel, stage, plane, part, Tile::first_weight(), w);
#pragma unroll
    for (int step = 0; step < Arithmetic::kSteps; ++step) {
#pragma unroll
      for (int j = 0; j < Tile::kTokenMmas; ++j) {
#pragma unroll
        for (int i = 0; i < Tile::kWeightMmas; ++i) {
          Arithmetic::mma(unscaled_.mmas[i][j], weights[2 * i], weights[2 * i + 1], tokens[j], step);
        }
      }
    }
  }

  // Moves the unscaled accumulators to the totals, under the scales that the stage holds.
  __device__ __forceinline__ void promote(const std::byte* stage, int plane) {
    const auto token_scales = scales<Tile::kOwnTokens>(operands_.a.panel, stage, plane, Tile::own_token);
    const auto weight_scales = scales<Tile::kOwnWeights>(operands_.w.panel, stage, plane, Tile::own_weight);
    Tile::for_each_sum([&](int token, int weight) {
      auto& unscaled = unscaled_.at(token, weight);
      totals_.at(token, weight) +=
          static_cast<float>(unscaled) * (token_scales[token] * weight_scales[weight]);
      unscaled = 0;
    });
  }

  template <int kCount, class RowOf>
  __device__ __forceinline__ static std::array<float, kCount> scales(const planning::PanelLayout& panel,
                                                                     const std::byte* stage, int plane,
                                                                     RowOf row_of) {
    const float* staged = reinterpret_cast<const float*>(stage + panel.scales) + plane * panel.scale_step;
    std::array<float, kCount> own;
#pragma unroll
    for (int i = 0; i < kCount; ++i) own[i] = panel.scale_count > 0 ? staged[row_of(i)] : 1.0F;
    return own;
  }

  const Operands& operands_;
  int64_t k_end_;
  TokenLoader tokens_;
  Loader<Config, Config::kBlockN> weights_;
  typename Tile::Totals totals_;
  typename Tile::template Acc<typename Arithmetic::Acc> unscaled_;
};

}  // namespace lowmm::cuda::portable
