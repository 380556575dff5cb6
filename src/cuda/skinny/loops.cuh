// The main loops. For each step of K, read() takes a warp's tile from its ring into registers, so that the
// slot can be refilled, and multiply() adds its products with the panel's tokens. The accumulators are too
// small by kGain.
#pragma once

#include <array>
#include <type_traits>

#include "cuda/pair_math.cuh"
#include "cuda/skinny/weight_ring.cuh"

namespace lowmm::cuda::skinny {

// A lane's view of the panel. The MMA's columns past the last token repeat it.
class TokenReader {
 public:
  // Lanes name rows for ldmatrix, or else each reads 16 consecutive elements of its own column's token.
  __device__ TokenReader(const Params& params, bool matrices)
      : own_(params.shared.panel +
             panel_offset(params, min(matrices ? lane() % 8 : lane() / 4, params.tokens.count - 1),
                          matrices ? lane() / 8 : lane() % 4 * 2)) {}

  // The B fragments of two MMAs, for a quarter of the 128 elements from a column of the panel.
  __device__ __forceinline__ std::array<uint2, 2> matrices(int column, int quarter) const {
    const int at = ((own_ + 2 * column) ^ quarter % 2 * 64) + quarter / 2 * 128;
    return core::bit_cast<std::array<uint2, 2>>(ptx::load_matrices(&shared_at<uint4>(at)));
  }

  // Those of four MMAs, for a half of those elements.
  __device__ __forceinline__ std::array<uint2, 4> own(int column, int half) const {
    const auto piece = [&](int i) { return shared_at<uint4>(((own_ + 2 * column) ^ 16 * i) + 128 * half); };
    return core::bit_cast<std::array<uint2, 4>>(std::array{piece(0), piece(1)});
  }

 private:
  int own_;
};

// Four-bit weights.
template <class T>
class AtomLoop {
  using enum planning::SkinnyLoop;
  static constexpr int kGroupDepth = T::kLoop == int4 || T::kLoop == int4z ? 128
                                     : T::kLoop == nvfp4                   ? 16
                                                                           : 32;
  using Mma = AtomMma<T::kType, T::kLoop == mxfp4 || T::kLoop == nvfp4 ? DType::e2m1 : DType::i4, kGroupDepth,
                      T::kLoop == int4z || T::kLoop == int4z_g32>;

 public:
  static constexpr float kGain = Mma::kGain;

  __device__ explicit AtomLoop(const Params& params) : tokens_(params, true), mma_(params.weights.atoms) {}

  __device__ __forceinline__ void read(int atom) { mma_.read(atom); }

  __device__ __forceinline__ void multiply(ptx::MmaAcc& acc, int column) const {
    std::array<ptx::MmaAcc, 1> units{acc};
    mma_.multiply(units, [&](int /*unit*/, int quarter) { return tokens_.matrices(column, quarter); });
    acc = units[0];
  }

 private:
  TokenReader tokens_;
  Mma mma_;
};

// E4M3 or INT8 weights. A lane takes 16 consecutive elements of a row. That is not the order of K that the
// MMA documents, but the tokens share it. Block scales apply to a step's FP32 sum.
template <class T>
class ByteLoop {
 public:
  static constexpr float kGain = 1;

  __device__ explicit ByteLoop(const Params& params) : params_(params), tokens_(params, false) {}

  __device__ __forceinline__ void read(int tile) {
    const int own = tile + swizzled(lane() / 4, lane() % 4);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      words_[i] = core::bit_cast<Pairs>(shared_at<uint4>((own ^ i / 2 * 64) + i % 2 * 8 * kRowBytes));
    const int scales = tile + kByteTileBytes + lane() / 4 * 4;
    scales_ = T::kBlockScales && params_.weights.block_scales.present()
                  ? float2{shared_at<float>(scales), shared_at<float>(scales + 32)}
                  : float2{1.0F, 1.0F};
  }

  __device__ __forceinline__ void multiply(ptx::MmaAcc& acc, int column) const {
    ptx::MmaAcc part{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const std::array<uint2, 4> columns = tokens_.own(column, half);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        ptx::mma_16bit<T::kType>(part, dequantized(words_[2 * half][i]), dequantized(words_[2 * half + 1][i]),
                                 columns[i]);
    }
    if (T::kTakesFp8 && params_.tokens.scaled_along_k) {
      const float2 tokens = shared_at<float2>(panel_scale_offset(
          params_, lane() % 4 * 2, static_cast<int>(static_cast<uint32_t>(column) / kBlockDepth)));
      part = {part[0] * tokens.x, part[1] * tokens.y, part[2] * tokens.x, part[3] * tokens.y};
    }
    add_scaled(acc, part, scales_);
  }

 private:
  __device__ __forceinline__ static uint2 dequantized(uint32_t codes) {
    constexpr DType kElement = T::kLoop == SkinnyLoop::int8 ? DType::i8 : DType::e4m3;
    return {PairMath<T::kType>::from_f16(byte_pair_to_f16<kElement>(codes, 0)),
            PairMath<T::kType>::from_f16(byte_pair_to_f16<kElement>(codes, 1))};
  }

  const Params& params_;
  TokenReader tokens_;
  std::array<Pairs, 4> words_{};  // the upper and the lower row, of each half of the step
  float2 scales_{};
};

// Weights of the tokens' own type.
template <class T>
class HalfLoop {
 public:
  static constexpr float kGain = 1;

  __device__ explicit HalfLoop(const Params& params) : tokens_(params, true) {}

  __device__ __forceinline__ void read(int tile) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      fragments_[i] =
          ptx::load_matrices(&shared_at<uint4>(tile + swizzled(lane() % 16, 2 * i + lane() / 16)));
  }

  __device__ __forceinline__ void multiply(ptx::MmaAcc& acc, int column) const {
#pragma unroll
    for (int quarter = 0; quarter < 2; ++quarter) {
      const std::array<uint2, 2> columns = tokens_.matrices(column, quarter);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4 a = fragments_[2 * quarter + half];
        ptx::mma_16bit<T::kType>(acc, {a.x, a.z}, {a.y, a.w}, columns[half]);
      }
    }
  }

 private:
  TokenReader tokens_;
  std::array<uint4, 4> fragments_{};
};

template <class T>
using LoopOf = std::conditional_t<T::kAtoms, AtomLoop<T>,
                                  std::conditional_t<T::kLoop == SkinnyLoop::half, HalfLoop<T>, ByteLoop<T>>>;

}  // namespace lowmm::cuda::skinny
