// The typed main loop. All warps copy and multiply. A step is 32 bytes of K: it reads one set of fragments,
// starts some of a later stage's copies, and multiplies the fragments of the step before. So the one barrier
// of a stage, which says that it has arrived and that the slot before it is free, always has MMAs to follow
// it that wait for no load. The end of K, which may be ragged, goes first, so that no other copy checks K.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "cuda/portable/typed_kernels.hpp"
#include "cuda/portable/typed_loader.cuh"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/typed_mma.cuh"
#include "cuda/shared_memory.cuh"
#include "plan/portable_typed.hpp"

namespace lowmm::cuda::portable {

template <DType kElementType, size_t kTileIndex>
struct TypedConfig {
  static constexpr DType kElement = kElementType;
  static constexpr planning::PortableTile kTile = planning::kTypedTiles[kTileIndex];
  static constexpr int kBlockM = kTile.block_m;
  static constexpr int kBlockN = kTile.block_n;
  static constexpr int kStages = kTile.stages;
  static constexpr int kThreads = kTile.threads();
  static constexpr int kMinCtas = kTile.ctas_per_sm;
  static constexpr int kRowBytes = planning::typed_row_bytes(kTile);
  static constexpr int kStageBytes = planning::typed_stage_bytes(kTile, kElement);
  static constexpr bool kPromotes = planning::typed_loop_promotes(kElement);

  // A warp's share of the tile, and its MMAs of 16 tokens by 8 weights.
  static constexpr int kWeightWarps = kTile.weight_warps;
  static constexpr int kWarpM = kBlockM / kTile.token_warps;
  static constexpr int kWarpN = kBlockN / kWeightWarps;
  static constexpr int kTokenMmas = kWarpM / 16;
  static constexpr int kWeightMmas = kWarpN / 8;

  template <class MmaAcc>
  using Acc = std::array<std::array<MmaAcc, kWeightMmas>, kTokenMmas>;

  __device__ __forceinline__ static int lane() { return static_cast<int>(threadIdx.x % 32); }
  __device__ __forceinline__ static int warp() { return static_cast<int>(threadIdx.x / 32); }
  __device__ __forceinline__ static int first_token() { return warp() / kWeightWarps * kWarpM; }
  __device__ __forceinline__ static int first_weight() { return warp() % kWeightWarps * kWarpN; }

  // In the tile: a thread has two tokens of each MMA, and two neighbouring weights.
  __device__ __forceinline__ static int own_token(int mma, int half) {
    return first_token() + 16 * mma + 8 * half + lane() / 4;
  }
  __device__ __forceinline__ static int own_weight(int mma) {
    return first_weight() + 8 * mma + lane() % 4 * 2;
  }
};

// The scales of a thread's own tokens and weights.
template <class Config>
struct OwnScales {
  std::array<float2, Config::kTokenMmas> tokens;
  std::array<float2, Config::kWeightMmas> weights;

  // For an element of one MMA's accumulator.
  __device__ __forceinline__ float product(int i, int j, int element) const {
    return (element < 2 ? tokens[i].x : tokens[i].y) * (element % 2 == 0 ? weights[j].x : weights[j].y);
  }
};

template <class Config>
class TypedMainloop {
  static constexpr int kStepBytes = 2 * kChunkBytes;
  static constexpr int kRowBytes = Config::kRowBytes;
  static constexpr int kSteps = kRowBytes / kStepBytes;
  static constexpr int kElementBytes = core::element_bytes(Config::kElement);
  static constexpr int kWeightsBegin = Config::kBlockM * kRowBytes;
  static constexpr int kTokenScalesBegin = kWeightsBegin + Config::kBlockN * kRowBytes;
  static constexpr int kWeightScalesBegin = kTokenScalesBegin + 4 * Config::kBlockM;
  static_assert(Config::kStageBytes % kRowBytes == 0, "a step's XOR leaves the stage's address alone");
  static_assert(Config::kStages > 2, "a stage's last copies need another stage's time to land");

  using MmaAcc = std::conditional_t<Config::kElement == DType::i8, ptx::IntegerAcc, ptx::MmaAcc>;

 public:
  using Totals = typename Config::template Acc<MmaAcc>;

  __device__ __forceinline__ TypedMainloop(const TypedParameters& parameters, const WorkItem& item)
      : TypedMainloop(parameters, {item.batch, item.token, item.tokens},
                      {item.batch, item.weight, item.weights}, item) {}

  // Under promotion the totals have their scales.
  __device__ __forceinline__ Totals run() {
    // The shuffle hides the address from the compiler, which would work it out afresh for every use.
    const uint32_t ring = __shfl_sync(0xFFFFFFFFU, shared_address(0), 0);
    const int stages = static_cast<int>(ceil_div(bytes_, kRowBytes));
    fill_ring(ring, stages);

    const int lane = Config::lane();
    const uint32_t own_tokens = ring + swizzled<kRowBytes>(Config::first_token() + lane % 16, lane / 16);
    const uint32_t own_weights =
        ring + kWeightsBegin +
        swizzled<kRowBytes>(Config::first_weight() + lane / 16 * 8 + lane % 8, lane / 8 % 2);
    std::array<Fragments, 2> fragments{};  // the first step multiplies zeros
    OwnScales<Config> scales{};
    int reading = 0;
    int filling = (Config::kStages - 1) * Config::kStageBytes;
#pragma unroll 1
    for (int left = stages; left > 0; --left) {
      if (left < Config::kStages) stop_copies();
      ptx::wait_for_copies<Config::kStages - 2>();
      __syncthreads();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        fragments[step % 2] =
            read((own_tokens + reading) ^ step * kStepBytes, (own_weights + reading) ^ step * kStepBytes);
        copy_part(step, ring, filling);
        multiply(fragments[1 - step % 2]);
        if (step == 0) promote(scales);
      }
      if constexpr (Config::kPromotes) scales = read_scales(reading);
      filling = reading;
      reading = reading == (Config::kStages - 1) * Config::kStageBytes ? 0 : reading + Config::kStageBytes;
    }
    multiply(fragments[1]);
    promote(scales);
    return Config::kPromotes ? totals_ : acc_;
  }

 private:
  // One ldmatrix gives an MMA's tokens, or two MMAs' weights.
  struct Fragments {
    std::array<uint4, Config::kTokenMmas> tokens;
    std::array<uint4, Config::kWeightMmas / 2> weights;
  };

  __device__ __forceinline__ TypedMainloop(const TypedParameters& parameters, const TypedRows& tokens,
                                           const TypedRows& weights, const WorkItem& item)
      : bytes_((item.k_end - item.k_begin) * kElementBytes),
        tokens_(parameters.a, tokens, item.k_begin * kElementBytes),
        weights_(parameters.w, weights, item.k_begin * kElementBytes),
        token_scales_(parameters.a, tokens, item.k_begin / kRowBytes),
        weight_scales_(parameters.w, weights, item.k_begin / kRowBytes) {}

  // Starts the copies of all slots but the last.
  __device__ __forceinline__ void fill_ring(uint32_t ring, int stages) {
    const int64_t last = int64_t{stages - 1} * kRowBytes;
    tokens_.copy_ragged(last, static_cast<int>(bytes_ - last));
    weights_.copy_ragged(last, static_cast<int>(bytes_ - last));
    if constexpr (Config::kPromotes) {
      token_scales_.copy(0, stages - 1);
      weight_scales_.copy(0, stages - 1);
    }
    ptx::commit_copies();
#pragma unroll
    for (int stage = 1; stage < Config::kStages - 1; ++stage) {
      if (stage >= stages) stop_copies();
#pragma unroll
      for (int part = 0; part < kSteps; ++part) copy_part(part, ring, stage * Config::kStageBytes);
    }
  }

  // The last part commits the stage even if it is empty, so that the groups' count says which has arrived.
  __device__ __forceinline__ void copy_part(int part, uint32_t ring, int slot) {
    constexpr int kTokenCopies = decltype(tokens_)::kCopies;
    constexpr int kCopies = kTokenCopies + decltype(weights_)::kCopies;
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      if (copy * kSteps / kCopies != part) continue;
      copy < kTokenCopies ? tokens_.copy(copy, ring + slot) : weights_.copy(copy - kTokenCopies, ring + slot);
    }
    if (part < kSteps - 1) return;
    tokens_.advance();
    weights_.advance();
    if constexpr (Config::kPromotes) {
      token_scales_.copy(slot);
      weight_scales_.copy(slot);
      token_scales_.advance();
      weight_scales_.advance();
    }
    ptx::commit_copies();
  }

  __device__ __forceinline__ void stop_copies() {
    tokens_.stop();
    weights_.stop();
    token_scales_.stop();
    weight_scales_.stop();
  }

  __device__ __forceinline__ static Fragments read(uint32_t tokens, uint32_t weights) {
    Fragments fragments;
#pragma unroll
    for (int i = 0; i < Config::kTokenMmas; ++i)
      fragments.tokens[i] = ptx::load_matrices_at(tokens + i * 16 * kRowBytes);
#pragma unroll
    for (int j = 0; j < Config::kWeightMmas / 2; ++j)
      fragments.weights[j] = ptx::load_matrices_at(weights + j * 16 * kRowBytes);
    return fragments;
  }

  __device__ __forceinline__ static OwnScales<Config> read_scales(int slot) {
    const float* tokens = &shared_at<float>(slot + kTokenScalesBegin);
    OwnScales<Config> scales;
#pragma unroll
    for (int i = 0; i < Config::kTokenMmas; ++i)
      scales.tokens[i] = {tokens[Config::own_token(i, 0)], tokens[Config::own_token(i, 1)]};
#pragma unroll
    for (int j = 0; j < Config::kWeightMmas; ++j)
      scales.weights[j] = shared_at<float2>(slot + kWeightScalesBegin + 4 * Config::own_weight(j));
    return scales;
  }

  // Back and forth, so that each MMA shares an operand with the one before.
  __device__ __forceinline__ void multiply(const Fragments& fragments) {
#pragma unroll
    for (int j = 0; j < Config::kWeightMmas; ++j) {
      const uint4& two = fragments.weights[j / 2];
      const uint2 column = j % 2 == 0 ? uint2{two.x, two.y} : uint2{two.z, two.w};
#pragma unroll
      for (int place = 0; place < Config::kTokenMmas; ++place) {
        const int i = j % 2 == 0 ? place : Config::kTokenMmas - 1 - place;
        const uint2 upper{fragments.tokens[i].x, fragments.tokens[i].z};
        const uint2 lower{fragments.tokens[i].y, fragments.tokens[i].w};
        if constexpr (Config::kElement == DType::i8) {
          ptx::mma_s8(acc_[i][j], upper, lower, column);
        } else if constexpr (Config::kElement == DType::e4m3) {
          ptx::mma_e4m3(acc_[i][j], upper, lower, column);
        } else {
          ptx::mma_16bit<Config::kElement>(acc_[i][j], upper, lower, column);
        }
      }
    }
  }

  __device__ __forceinline__ void promote(const OwnScales<Config>& scales) {
    if constexpr (Config::kPromotes) {
#pragma unroll
      for (int j = 0; j < Config::kWeightMmas; ++j) {
#pragma unroll
        for (int i = 0; i < Config::kTokenMmas; ++i) {
#pragma unroll
          for (int e = 0; e < 4; ++e) totals_[i][j][e] += acc_[i][j][e] * scales.product(i, j, e);
          acc_[i][j] = {};
        }
      }
    }
  }

  int64_t bytes_;  // of a row
  RowLoader<Config, Config::kBlockM, 0> tokens_;
  RowLoader<Config, Config::kBlockN, kWeightsBegin> weights_;
  ScaleLoader<Config, Config::kBlockM, kTokenScalesBegin> token_scales_;
  ScaleLoader<Config, Config::kBlockN, kWeightScalesBegin> weight_scales_;
  Totals acc_{};
  Totals totals_{};
};

}  // namespace lowmm::cuda::portable
