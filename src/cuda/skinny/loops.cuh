// The main loops. For each step of K, read() takes a warp's tiles from its ring into registers, so that the
// slot can be refilled, and multiply() adds their products with the panel's tokens. The accumulators are too
// small by kGain.
#pragma once

#include <type_traits>

#include "cuda/pair_math.cuh"
#include "cuda/skinny/weight_ring.cuh"

namespace lowmm::cuda::skinny {

// A lane's view of the panel. The MMA's columns past the last token repeat it.
template <class T>
class TokenReader {
 public:
  // Lanes name rows for ldmatrix, or else each reads 16 consecutive elements of its own column's token.
  __device__ TokenReader(const Params& params, bool matrices) {
#pragma unroll
    for (int unit = 0; unit < T::kUnits; ++unit) {
      const int token = min(8 * unit + (matrices ? lane() % 8 : lane() / 4), params.tokens.count - 1);
      rows_[unit] = params.shared.panel + token * params.shared.panel_pitch +
                    (matrices ? lane() / 8 * 16 : lane() % 4 * 32);
    }
  }

  // The B fragments of two MMAs, for 32 elements from a column of the panel.
  __device__ __forceinline__ std::array<uint2, 2> matrices(int unit, int column) const {
    return core::bit_cast<std::array<uint2, 2>>(
        ptx::load_matrices(&shared_at<uint4>(rows_[unit] + 2 * column)));
  }

  // Those of four MMAs, for 64 elements.
  __device__ __forceinline__ std::array<uint2, 4> own(int unit, int column) const {
    const int at = rows_[unit] + 2 * column;
    return core::bit_cast<std::array<uint2, 4>>(std::array{shared_at<uint4>(at), shared_at<uint4>(at + 16)});
  }

 private:
  std::array<int, T::kUnits> rows_;
};

// acc += part x the factors of the lane's two rows.
__device__ __forceinline__ void add_scaled(ptx::MmaAcc& acc, const ptx::MmaAcc& part, float2 rows) {
#pragma unroll
  for (int i = 0; i < 4; ++i) acc[i] = fmaf(part[i], i < 2 ? rows.x : rows.y, acc[i]);
}

// Four-bit weights. The tensor cores multiply the bare codes, and a group's scale applies to its FP32 sum, so
// that scales of any type are exact. An offset meets the sum of the group's tokens, from an MMA with ones.
// NVFP4's groups are too small for that, and its scales apply to the codes.
template <class T>
class AtomLoop {
  using enum planning::SkinnyLoop;
  using Math = PairMath<T::kType>;
  static constexpr bool kOffsets = T::kLoop == int4z || T::kLoop == int4z_g32;
  static constexpr bool kScalesCodes = T::kLoop == nvfp4;
  static constexpr int kGroupQuarters = T::kLoop == int4 || T::kLoop == int4z ? 2 : 1;

 public:
  static constexpr float kGain = kScalesCodes ? Nvfp4Factors<T::kType>::kGain : 1;

  __device__ explicit AtomLoop(const Params& params)
      : weights_(params.weights),
        tokens_(params, true),
        own_pair_(2 * pair_of(lane() % 4 * weights_.scale_groups >> 2)) {}

  // The four lanes that share two rows each read the scales of a quarter of the atom.
  __device__ __forceinline__ void read(int slot) {
#pragma unroll
    for (int tile = 0; tile < T::kTiles; ++tile) {
      const int atom = slot + tile * weights_.slot_bytes;
      const int scales = atom + core::AtomLayout::kCodeBytes;
      words_[tile] = core::bit_cast<std::array<uint32_t, 8>>(
          std::array{shared_at<uint4>(atom + 16 * lane()), shared_at<uint4>(atom + 512 + 16 * lane())});
      if constexpr (kScalesCodes) {
#pragma unroll
        for (int i = 0; i < 2; ++i)
          factors_[tile][i] =
              Nvfp4Factors<T::kType>::of(shared_at<uint16_t>(scales + 2 * pair_of(lane() % 4 * 2 + i)));
      } else if constexpr (T::kLoop == mxfp4) {
        const uint32_t bytes = shared_at<uint16_t>(scales + 2 * pair_of(lane() % 4));
        scales_[tile] = {core::decode_e8m0(bytes & 0xFF), core::decode_e8m0(bytes >> 8)};
      } else {
        scales_[tile] = float_pair(scales, weights_.scale_type);
        if (kOffsets) offsets_[tile] = float_pair(atom + weights_.offsets_begin, weights_.offset_type);
      }
    }
  }

  __device__ __forceinline__ void multiply(typename T::Acc& acc, int column) const {
#pragma unroll
    for (int first = 0; first < 4; first += kGroupQuarters) {
      typename T::Acc parts{};
      typename T::TileAcc token_sums{};
#pragma unroll
      for (int quarter = first; quarter < first + kGroupQuarters; ++quarter)
        multiply_quarter(kScalesCodes ? acc : parts, token_sums, quarter, column);
#pragma unroll
      for (int tile = 0; tile < (kScalesCodes ? 0 : T::kTiles); ++tile) {
        const float2 scales = of_quarter(scales_[tile], first);
        const float2 offsets = kOffsets ? of_quarter(offsets_[tile], first) : float2{};
#pragma unroll
        for (int unit = 0; unit < T::kUnits; ++unit) {
          add_scaled(acc[tile][unit], parts[tile][unit], scales);
          if (kOffsets) add_scaled(acc[tile][unit], token_sums[unit], offsets);
        }
      }
    }
  }

 private:
  __device__ static int pair_of(int group) { return 8 * group + lane() / 4; }

  __device__ __forceinline__ float2 float_pair(int begin, const FloatType& type) const {
    const int at = begin + own_pair_ * type.bytes;
    return {to_float(shared_at<uint32_t>(at), type),
            to_float(shared_at<uint32_t>(at + (type.bytes & 4)), type, 1)};
  }

  __device__ __forceinline__ static float2 of_quarter(float2 own, int quarter) {
    return {__shfl_sync(~0U, own.x, quarter, 4), __shfl_sync(~0U, own.y, quarter, 4)};
  }

  __device__ __forceinline__ void multiply_quarter(typename T::Acc& acc, typename T::TileAcc& token_sums,
                                                   int quarter, int column) const {
    std::array<std::array<uint2, 2>, T::kUnits> columns;
#pragma unroll
    for (int unit = 0; unit < T::kUnits; ++unit)
      columns[unit] = tokens_.matrices(unit, column + 32 * quarter);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int tile = 0; tile < T::kTiles; ++tile) {
        const Pairs a = fragment(tile, quarter, half);
#pragma unroll
        for (int unit = 0; unit < T::kUnits; ++unit)
          ptx::mma_16bit<T::kType>(acc[tile][unit], {a[0], a[2]}, {a[1], a[3]}, columns[unit][half]);
      }
      constexpr uint2 kOnes{Math::power_of_two(0), Math::power_of_two(0)};
#pragma unroll
      for (int unit = 0; unit < (kOffsets ? T::kUnits : 0); ++unit)
        ptx::mma_16bit<T::kType>(token_sums[unit], kOnes, kOnes, columns[unit][half]);
    }
  }

  __device__ __forceinline__ Pairs fragment(int tile, int quarter, int half) const {
    const uint32_t word = words_[tile][2 * quarter + half];
    const uint32_t factors = kScalesCodes ? __shfl_sync(~0U, factors_[tile][half], quarter, 4) : 0;
    Pairs pairs;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      pairs[i] =
          kScalesCodes
              ? Math::mul(NibbleBits<T::kType>::small_spread_e2m1(word, i), Math::both(factors, i % 2))
              : dequant_nibble_pair<T::kLoop == mxfp4 ? DType::e2m1 : DType::i4, T::kType, true>(word, i);
    }
    return pairs;
  }

  const Weights& weights_;
  TokenReader<T> tokens_;
  int own_pair_;  // the index of its first INT4 scale
  std::array<std::array<uint32_t, 8>, T::kTiles> words_;
  std::array<float2, T::kTiles> scales_;
  std::array<float2, T::kTiles> offsets_;
  std::array<std::array<uint32_t, 2>, T::kTiles> factors_;
};

// E4M3 or INT8 weights. A lane takes 16 consecutive elements of a row. That is not the order of K that the
// MMA documents, but the tokens share it. Block scales apply to a step's FP32 sum.
template <class T>
class ByteLoop {
  static constexpr DType kElement = T::kLoop == SkinnyLoop::int8 ? DType::i8 : DType::e4m3;

 public:
  static constexpr float kGain = 1;

  __device__ explicit ByteLoop(const Params& params) : params_(params), tokens_(params, false) {}

  __device__ __forceinline__ void read(int slot) {
#pragma unroll
    for (int tile = 0; tile < T::kTiles; ++tile) {
      const int first = slot + tile * params_.weights.slot_bytes;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        words_[tile][i] = core::bit_cast<Pairs>(
            shared_at<uint4>(first + swizzled(lane() / 4 + i % 2 * 8, lane() % 4 + i / 2 * 4)));
      const int scales = first + kByteTileBytes + lane() / 4 * 4;
      scales_[tile] = T::kBlockScales && params_.weights.block_scales.present()
                          ? float2{shared_at<float>(scales), shared_at<float>(scales + 32)}
                          : float2{1.0F, 1.0F};
    }
  }

  __device__ __forceinline__ void multiply(typename T::Acc& acc, int column) const {
    typename T::Acc parts{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      std::array<std::array<uint2, 4>, T::kUnits> columns;
#pragma unroll
      for (int unit = 0; unit < T::kUnits; ++unit) columns[unit] = tokens_.own(unit, column + 64 * half);
#pragma unroll
      for (int i = 0; i < 4 * T::kTiles; ++i) {
        const int tile = i % T::kTiles;
        const uint2 upper = dequantized(words_[tile][2 * half][i / T::kTiles]);
        const uint2 lower = dequantized(words_[tile][2 * half + 1][i / T::kTiles]);
#pragma unroll
        for (int unit = 0; unit < T::kUnits; ++unit)
          ptx::mma_16bit<T::kType>(parts[tile][unit], upper, lower, columns[unit][i / T::kTiles]);
      }
    }
#pragma unroll
    for (int unit = 0; unit < T::kUnits; ++unit) {
      const int scales =
          params_.shared.panel_scales + 4 * (column / kBlockDepth * T::kBlockM + 8 * unit + lane() % 4 * 2);
      const float2 tokens =
          T::kTakesFp8 && params_.tokens.scaled_along_k ? shared_at<float2>(scales) : float2{1.0F, 1.0F};
#pragma unroll
      for (int tile = 0; tile < T::kTiles; ++tile) {
        const ptx::MmaAcc& part = parts[tile][unit];
        add_scaled(acc[tile][unit],
                   {part[0] * tokens.x, part[1] * tokens.y, part[2] * tokens.x, part[3] * tokens.y},
                   scales_[tile]);
      }
    }
  }

 private:
  __device__ __forceinline__ static uint2 dequantized(uint32_t codes) {
    return {PairMath<T::kType>::from_f16(byte_pair_to_f16<kElement>(codes, 0)),
            PairMath<T::kType>::from_f16(byte_pair_to_f16<kElement>(codes, 1))};
  }

  const Params& params_;
  TokenReader<T> tokens_;
  std::array<std::array<Pairs, 4>, T::kTiles> words_;  // upper and lower row, of each half of the step
  std::array<float2, T::kTiles> scales_;
};

// Weights of the tokens' own type.
template <class T>
class HalfLoop {
 public:
  static constexpr float kGain = 1;

  __device__ explicit HalfLoop(const Params& params) : tokens_(params, true) {}

  __device__ __forceinline__ void read(int slot) {
#pragma unroll
    for (int i = 0; i < 4 * T::kTiles; ++i) {
      const int at = slot + i / 4 * kByteTileBytes + swizzled(lane() % 16, i % 4 * 2 + lane() / 16);
      fragments_[i / 4][i % 4] = ptx::load_matrices(&shared_at<uint4>(at));
    }
  }

  __device__ __forceinline__ void multiply(typename T::Acc& acc, int column) const {
#pragma unroll
    for (int i = 0; i < 2 * T::kUnits; ++i) {
      const int half = i / T::kUnits;
      const int unit = i % T::kUnits;
      const std::array<uint2, 2> columns = tokens_.matrices(unit, column + 32 * half);
#pragma unroll
      for (int j = 0; j < 2 * T::kTiles; ++j) {
        const uint4 a = fragments_[j % T::kTiles][2 * half + j / T::kTiles];
        ptx::mma_16bit<T::kType>(acc[j % T::kTiles][unit], {a.x, a.z}, {a.y, a.w}, columns[j / T::kTiles]);
      }
    }
  }

 private:
  TokenReader<T> tokens_;
  std::array<std::array<uint4, 4>, T::kTiles> fragments_;
};

template <class T>
using LoopOf = std::conditional_t<T::kAtoms, AtomLoop<T>,
                                  std::conditional_t<T::kLoop == SkinnyLoop::half, HalfLoop<T>, ByteLoop<T>>>;

}  // namespace lowmm::cuda::skinny
