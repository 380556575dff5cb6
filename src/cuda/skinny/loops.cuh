// The main loops. For each step of K, read() takes a warp's tile from its ring into registers, so that the
// slot can be refilled, and multiply() adds its products with the panel's tokens. The accumulators are too
// small by kGain.
#pragma once

#include <array>
#include <type_traits>

#include "cuda/pair_math.cuh"
#include "cuda/skinny/weight_ring.cuh"

namespace lowmm::cuda::skinny {

// A lane's view of the panel, from a token on that is a multiple of 8. The MMA's columns past the last token
// repeat it.
template <class T>
class TokenReader {
 public:
  // Lanes name rows for ldmatrix, or else each reads 16 consecutive elements of its own column's token.
  __device__ TokenReader(const Params& params, int first_token, bool matrices)
      : params_(params), first_token_(first_token) {
    const int token = first_token + (matrices ? lane() % 8 : lane() / 4);
    own_ = params.shared.panel +
           panel_offset(params, min(token, params.tokens.count - 1), matrices ? lane() / 8 : lane() % 4 * 2);
  }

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

  __device__ bool has_group_scales() const { return T::kTakesFp8 && params_.tokens.scaled_along_k; }

  // A step's sums times their tokens' scales.
  __device__ __forceinline__ ptx::MmaAcc scaled(const ptx::MmaAcc& part, int column) const {
    const float2 scales =
        shared_at<float2>(panel_scale_offset(params_, first_token_ + lane() % 4 * 2,
                                             static_cast<int>(static_cast<uint32_t>(column) / kBlockDepth)));
    return {part[0] * scales.x, part[1] * scales.y, part[2] * scales.x, part[3] * scales.y};
  }

 private:
  const Params& params_;
  int first_token_;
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

  __device__ AtomLoop(const Params& params, int first_token)
      : tokens_(params, first_token, true), mma_(params.weights.atoms) {}

  __device__ __forceinline__ void read(int atom) { mma_.read(atom); }

  __device__ __forceinline__ void multiply(ptx::MmaAcc& acc, int column) const {
    const auto tokens = [&](int /*unit*/, int quarter) { return tokens_.matrices(column, quarter); };
    const bool scales = tokens_.has_group_scales();
    std::array<ptx::MmaAcc, 1> sums{scales ? ptx::MmaAcc{} : acc};
    mma_.multiply(sums, tokens);
    if (scales) {
      add_scaled(acc, tokens_.scaled(sums[0], column), {1, 1});
    } else {
      acc = sums[0];
    }
  }

 private:
  TokenReader<T> tokens_;
  Mma mma_;
};

// E4M3 or INT8 weights. A lane takes 16 consecutive elements of a row. That is not the order of K that the
// MMA documents, but the tokens share it. Block scales apply to a step's FP32 sum.
template <class T>
class ByteLoop {
 public:
  static constexpr float kGain = 1;

  __device__ ByteLoop(const Params& params, int first_token)
      : params_(params), tokens_(params, first_token, false) {}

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
    if (tokens_.has_group_scales()) part = tokens_.scaled(part, column);
    add_scaled(acc, part, scales_);
  }

 private:
  __device__ __forceinline__ static uint2 dequantized(uint32_t codes) {
    constexpr DType kElement = T::kLoop == SkinnyLoop::int8 ? DType::i8 : DType::e4m3;
    return {PairMath<T::kType>::from_f16(byte_pair_to_f16<kElement>(codes, 0)),
            PairMath<T::kType>::from_f16(byte_pair_to_f16<kElement>(codes, 1))};
  }

  const Params& params_;
  TokenReader<T> tokens_;
  std::array<Pairs, 4> words_{};  // the upper and the lower row, of each half of the step
  float2 scales_{};
};

// Weights of the tokens' own type.
template <class T>
class HalfLoop {
 public:
  static constexpr float kGain = 1;

  __device__ HalfLoop(const Params& params, int first_token) : tokens_(params, first_token, true) {}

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
  TokenReader<T> tokens_;
  std::array<uint4, 4> fragments_{};
};

template <class T>
using LoopOf = std::conditional_t<T::kAtoms, AtomLoop<T>,
                                  std::conditional_t<T::kLoop == SkinnyLoop::half, HalfLoop<T>, ByteLoop<T>>>;

}  // namespace lowmm::cuda::skinny
