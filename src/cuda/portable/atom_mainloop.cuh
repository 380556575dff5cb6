// The main loop for 16-bit tokens and packed 4-bit weights. A lane loads its fragments of a whole atom in two
// loads, and dequantizes them in registers. Scales multiply each scale group's accumulators, and offsets the
// sums of its tokens, so no weight is rounded.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/packed_layout.hpp"
#include "cuda/element.cuh"
#include "cuda/pair_codec.cuh"
#include "cuda/portable/dequantizer.cuh"
#include "cuda/portable/loader.cuh"
#include "cuda/portable/operand_panel.hpp"
#include "cuda/portable/warp_tile.cuh"
#include "cuda/portable/work.hpp"
#include "cuda/ptx/mma.cuh"

namespace lowmm::cuda::portable {

// It serves the formats of kNibble whose blocks are multiples of kGroup elements.
template <DType kType, DType kNibble, int kGroup, bool kWithOffsets>
struct AtomArithmetic : HalfArithmetic<kType> {
  static constexpr DType kElement = kNibble;
  static constexpr int kGroupDepth = kGroup;
  static constexpr bool kOffsets = kWithOffsets;
  static constexpr bool kTakesNibbles = false;
};

template <class Config>
class AtomMainloop {
  using Arithmetic = typename Config::Arithmetic;
  using Tile = WarpTile<Config>;
  using Atom = core::AtomLayout;
  using Words = std::array<uint32_t, Atom::kSteps>;
  using Fragments = std::array<uint2, Tile::kOwnWeights>;
  using RowValues = std::array<float, Tile::kOwnWeights>;
  static constexpr DType kType = Arithmetic::kDequantized;
  static constexpr int kGroupSteps = Arithmetic::kGroupDepth / Atom::kStepDepth;
  static_assert(Config::kDepth == Atom::kDepth);

  struct GroupSums {
    typename Tile::Totals products;
    std::array<ptx::MmaAcc, Tile::kTokenMmas> tokens{};
  };

 public:
  __device__ __forceinline__ AtomMainloop(const Operands& operands, const WorkItem& item)
      : operands_(operands),
        batch_(item.batch),
        tokens_(operands.a, {item.batch, item.token, item.tokens}),
        weights_(operands.w, operands.atoms, {item.batch, item.weight, item.weights}, item.k_begin) {}

  // Scales that span a row are not in the atoms.
  __device__ __forceinline__ void read_row_scales(const WorkItem& item) {
    if (operands_.atoms.scale_groups > 0) return;
#pragma unroll
    for (int i = 0; i < Tile::kOwnWeights; ++i) {
      const int64_t row = item.weight + min(Tile::own_weight(i), item.weights - 1);
      scales_[i] = row_value(operands_.w.matrix.scales, row);
      if (Arithmetic::kOffsets && operands_.w.matrix.offsets.present())
        offsets_[i] = row_value(operands_.w.matrix.offsets, row);
    }
  }

  __device__ __forceinline__ void load(int64_t column, std::byte* stage) {
    weights_.load_next(stage);
    tokens_.load_panel(column, stage);
  }

  __device__ __forceinline__ void multiply(int64_t /*column*/, const std::byte* stage) {
    const Atom& layout = operands_.atoms;
    const std::byte* atoms =
        stage + operands_.w.panel.begin + Tile::first_weight() / Atom::kRows * layout.atom_bytes();
    std::array<Words, Tile::kWeightMmas> words;
#pragma unroll
    for (int i = 0; i < Tile::kWeightMmas; ++i) {
      const uint4* own = reinterpret_cast<const uint4*>(atoms + i * layout.atom_bytes()) + lane();
      words[i] = core::bit_cast<Words>(std::array<uint4, 2>{own[0], own[32]});
    }
#pragma unroll
    for (int first = 0; first < Atom::kSteps; first += kGroupSteps) {
      if (layout.scale_groups > 0) {
        const int slot = layout.slot(lane() / 4, first * Atom::kStepDepth);
        read_group(scales_, atoms + Atom::kCodeBytes, operands_.w.matrix.scales.type, slot);
        if (Arithmetic::kOffsets && layout.offset_bytes > 0) {
          read_group(offsets_, atoms + layout.offsets_begin(), operands_.w.matrix.offsets.type, slot);
        }
      }
      GroupSums acc;
#pragma unroll
      for (int step = first; step < first + kGroupSteps; ++step) multiply_step(acc, words, stage, step);
      Tile::for_each_sum([&](int token, int weight) {
        float& total = totals_.at(token, weight);
        total += acc.products.at(token, weight) * scales_[weight];
        if constexpr (Arithmetic::kOffsets) total += acc.tokens[token / 2][token % 2] * offsets_[weight];
      });
    }
  }

  __device__ __forceinline__ void write_totals(float* staging) {
    Tile::write(totals_, Arithmetic::kElement == DType::e2m1 ? operands_.w.matrix.global(batch_) : 1.0F,
                staging);
  }

 private:
  __device__ __forceinline__ static int lane() { return static_cast<int>(threadIdx.x % 32); }

  __device__ __forceinline__ float row_value(const core::Array& array, int64_t row) const {
    return load_scale(array, array.index(batch_, row, 0));
  }

  // The scales or offsets of this lane's two rows in each atom, which lie side by side from `slot` on.
  __device__ __forceinline__ void read_group(RowValues& values, const std::byte* array, DType type,
                                             int slot) const {
#pragma unroll
    for (int i = 0; i < Tile::kWeightMmas; ++i, array += operands_.atoms.atom_bytes()) {
      float2 pair;
      if constexpr (Arithmetic::kElement == DType::e2m1) {
        const uint32_t codes = reinterpret_cast<const uint16_t*>(array)[slot / 2];
        pair = type == DType::e4m3 ? upcast_pair(fp8_pair_to_f16<DType::e4m3>(codes, 0), DType::f16)
                                   : float2{core::decode_e8m0(codes & 0xFFU), core::decode_e8m0(codes >> 8)};
      } else {
        pair = type == DType::f32 ? reinterpret_cast<const float2*>(array)[slot / 2]
                                  : upcast_pair(reinterpret_cast<const uint32_t*>(array)[slot / 2], type);
      }
      values[2 * i] = pair.x;
      values[2 * i + 1] = pair.y;
    }
  }

  __device__ __forceinline__ void multiply_step(GroupSums& acc,
                                                const std::array<Words, Tile::kWeightMmas>& words,
                                                const std::byte* stage, int step) const {
    using Panel = planning::PanelLayout;
    constexpr int kPlaneBytes =
        Panel::plane_bytes_of(Config::kBlockM, Panel::kMatrixPitch, Config::kDepth * 2 / Panel::kMatrixPitch);
    // Matrices 0 and 1 are the halves of this step for eight tokens, and 2 and 3 for the next eight.
    const int token = Tile::first_token() + lane() / 16 * kFragmentRows + lane() % kFragmentRows;
    const std::byte* own_row =
        stage + (2 * step + lane() / kFragmentRows % 2) * kPlaneBytes + token * Panel::kMatrixPitch;
    Fragments weights;
#pragma unroll
    for (int i = 0; i < Tile::kOwnWeights; ++i) {
      const auto pair = [&](int index) {
        return dequant_nibble_pair<Arithmetic::kElement, kType, /*kInAtom=*/true>(words[i / 2][step], index);
      };
      weights[i] = {pair(i % 2), pair(i % 2 + 2)};
    }
#pragma unroll
    for (int j = 0; j < Tile::kTokenMmas; j += 2) {
      const uint4 pairs = ptx::load_matrices(own_row + j * kFragmentRows * Panel::kMatrixPitch);
      multiply_tokens(acc, weights, j, {pairs.x, pairs.y});
      multiply_tokens(acc, weights, j + 1, {pairs.z, pairs.w});
    }
  }

  __device__ __forceinline__ static void multiply_tokens(GroupSums& acc, const Fragments& weights, int mma,
                                                         uint2 tokens) {
#pragma unroll
    for (int i = 0; i < Tile::kWeightMmas; ++i) {
      Arithmetic::mma(acc.products.mmas[i][mma], weights[2 * i], weights[2 * i + 1], tokens);
    }
    if constexpr (Arithmetic::kOffsets) {
      constexpr uint32_t kOnes = kType == DType::f16 ? 0x3C003C00U : 0x3F803F80U;
      Arithmetic::mma(acc.tokens[mma], {kOnes, kOnes}, {kOnes, kOnes}, tokens);
    }
  }

  const Operands& operands_;
  int64_t batch_;
  Loader<Config, Config::kBlockM> tokens_;
  AtomLoader<Config> weights_;
  RowValues scales_{};
  RowValues offsets_{};
  typename Tile::Totals totals_;
};

}  // namespace lowmm::cuda::portable
