// The typed main loop's epilogue. Each warp passes 16 tokens at a time through shared memory of its own, so
// that its stores are coalesced.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/epilogue.cuh"
#include "cuda/grouped/redirect.cuh"
#include "cuda/pair_codec.cuh"
#include "cuda/portable/typed_kernels.hpp"
#include "cuda/portable/typed_mainloop.cuh"
#include "cuda/shared_memory.cuh"

namespace lowmm::cuda::portable {

template <class Config>
class TypedEpilogue {
  static constexpr int kRows = 16;
  static constexpr int kPitch = Config::kWarpN + 8;  // against bank conflicts
  static_assert(Config::kThreads / 32 * kRows * kPitch * 4 <= Config::kStages * Config::kStageBytes);

 public:
  // Starts the loads of the scales and the bias. Those past the edge repeat the last one.
  __device__ __forceinline__ TypedEpilogue(const TypedParameters& parameters, const WorkItem& item)
      : parameters_(parameters), item_(item) {
    const auto token = [&](int in_tile) { return item.token + min(in_tile, item.tokens - 1); };
    const auto weight = [&](int in_tile) { return item.weight + min(in_tile, item.weights - 1); };
    const auto scale = [&](const TypedOperand& operand, int64_t row) {
      return !Config::kPromotes && operand.scales.present() ? *operand.scale(item.batch, row, 0) : 1.0F;
    };
#pragma unroll
    for (int i = 0; i < Config::kTokenMmas; ++i) {
      scales_.tokens[i] = {scale(parameters.a, token(Config::own_token(i, 0))),
                           scale(parameters.a, token(Config::own_token(i, 1)))};
    }
#pragma unroll
    for (int j = 0; j < Config::kWeightMmas; ++j) {
      const int own = Config::own_weight(j);
      scales_.weights[j] = {scale(parameters.w, weight(own)), scale(parameters.w, weight(own + 1))};
      bias_[j] = {bias_at(parameters.out, item.out_batch, weight(own)),
                  bias_at(parameters.out, item.out_batch, weight(own + 1))};
    }
  }

  // No warp reads the ring any more.
  __device__ __forceinline__ void store(const typename TypedMainloop<Config>::Totals& totals) const {
    const int weights = item_.weights - Config::first_weight();
#pragma unroll 1
    for (int pass = 0; pass < Config::kTokenMmas; ++pass) {
#pragma unroll
      for (int i = 0; i < Config::kTokenMmas; ++i) {
        if (i == pass) stage(totals, i);
      }
      __syncwarp();
      const int first = Config::first_token() + pass * kRows;
      const Piece piece{item_.token + first, item_.weight + Config::first_weight(), item_.tokens - first,
                        weights};
      if (!parameters_.vector_stores || item_.weights % 4 != 0) {
        store_singly(piece);
      } else if (parameters_.out.values.type == DType::f32) {
        store_vectors<float4>(piece);
      } else {
        store_vectors<uint2>(piece);
      }
      __syncwarp();
    }
  }

 private:
  // Where the staged values lie in the output, and how far it is from there to the tile's edges.
  struct Piece {
    int64_t token;
    int64_t weight;
    int tokens;
    int weights;
  };

  __device__ __forceinline__ static int staged(int row, int column) {
    return ((Config::warp() * kRows + row) * kPitch + column) * 4;
  }

  __device__ __forceinline__ void stage(const typename TypedMainloop<Config>::Totals& totals, int i) const {
#pragma unroll
    for (int j = 0; j < Config::kWeightMmas; ++j) {
      const auto value = [&](int e) {
        return static_cast<float>(totals[i][j][e]) * scales_.product(i, j, e);
      };
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        shared_at<float2>(staged(8 * half + Config::lane() / 4, 8 * j + Config::lane() % 4 * 2)) = {
            value(2 * half) + bias_[j].x, value(2 * half + 1) + bias_[j].y};
      }
    }
  }

  __device__ __forceinline__ static float4 widen(float4 values, DType /*type*/) { return values; }
  __device__ __forceinline__ static float4 widen(uint2 pairs, DType type) {
    const float2 low = upcast_pair(pairs.x, type);
    const float2 high = upcast_pair(pairs.y, type);
    return {low.x, low.y, high.x, high.y};
  }
  __device__ __forceinline__ static void put(float4& to, float4 values, DType /*type*/) { to = values; }
  __device__ __forceinline__ static void put(uint2& to, float4 values, DType type) {
    to = {narrow_pair({values.x, values.y}, type), narrow_pair({values.z, values.w}, type)};
  }

  // A Vector is four outputs. Any addends are all in flight at once.
  template <class Vector>
  __device__ __forceinline__ void store_vectors(const Piece& piece) const {
    constexpr int kLanesAcross = Config::kWarpN / 4;
    constexpr int kRowStep = 32 / kLanesAcross;
    constexpr int kVectors = kRows / kRowStep;
    const core::Output& out = parameters_.out;
    const int row = Config::lane() / kLanesAcross;
    const int column = Config::lane() % kLanesAcross * 4;
    const int rows_left = column < piece.weights ? piece.tokens - row : 0;
    const int64_t first = out.values.index(item_.out_batch, piece.token + row, piece.weight + column) / 4;
    const int64_t step = kRowStep * out.values.row_stride / 4;

    std::array<float4, kVectors> values;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) values[i] = shared_at<float4>(staged(row + i * kRowStep, column));
    if (out.accumulate) {
      std::array<Vector, kVectors> addends{};
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        if (i * kRowStep < rows_left)
          addends[i] = static_cast<const Vector*>(out.addend().data)[first + i * step];
      }
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        const float4 addend = widen(addends[i], out.values.type);
        values[i] = {values[i].x + addend.x, values[i].y + addend.y, values[i].z + addend.z,
                     values[i].w + addend.w};
      }
    }
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (i * kRowStep < rows_left)
        put(static_cast<Vector*>(out.values.data)[first + i * step], values[i], out.values.type);
    }
  }

  __device__ __forceinline__ void store_singly(const Piece& piece) const {
    const core::Output& out = parameters_.out;
    const RowGroups& groups = parameters_.groups;
#pragma unroll 1
    for (int row = 0; row < min(kRows, piece.tokens); ++row) {
#pragma unroll
      for (int first = 0; first < Config::kWarpN; first += 32) {
        const int column = first + Config::lane();
        if (column >= piece.weights) break;
        const float value = shared_at<float>(staged(row, column));
        if (groups.redirects()) {
          finish_redirected(out, groups.rule(), static_cast<int>(item_.out_batch), piece.token + row,
                            piece.weight + column, value);
        } else {
          finish(out, out.values.index(item_.out_batch, piece.token + row, piece.weight + column), value);
        }
      }
    }
  }

  const TypedParameters& parameters_;
  const WorkItem& item_;
  OwnScales<Config> scales_;
  std::array<float2, Config::kWeightMmas> bias_;
};

}  // namespace lowmm::cuda::portable
