// The epilogue of one pass. The warps leave their partials in shared memory. Each thread then takes one
// output column for some of the tokens, and adds the K slices in order, so the result is deterministic.
#pragma once

#include "core/codec.hpp"
#include "cuda/skinny/panel.cuh"

namespace lowmm::cuda::skinny {

// The next kernel waits for all that follows the main loop, and one warp takes some five cycles for each of
// its instructions. So addresses and loads come before the loop, while the tokens are on their way.
template <class T>
class Epilogue {
 public:
  // For the pass that starts at this tile of the share.
  __device__ Epilogue(const Params& params, const Share& share, int first_tile)
      : params_(params), outputs_(params.outputs) {
    const int unit = share.first_unit + (first_tile >> params.pair_shift);
    const int rows = min(params.pass_tiles, share.tiles - first_tile) * kTileRows;
    column_ = unit * (outputs_.act.interleaved ? kTileRows / 2 : kTileRows) + own_column();
    if (own_column() >= (outputs_.act.gated ? rows / 2 : rows) || column_ >= outputs_.columns ||
        first_token() >= params.tokens.count)
      column_ = -1;
  }

  // Before the previous kernel has ended.
  __device__ __forceinline__ void prefetch() const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Floats& vector = i < 2 ? outputs_.weight_scales : outputs_.bias;
      ptx::prefetch_word(address(vector, 0, weight_row(i % 2)), vector.data != nullptr && column_ >= 0);
    }
  }

  __device__ __forceinline__ void load() {
    if (column_ < 0) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      load(scales_[i], outputs_.weight_scales, 0, weight_row(i));
      load(bias_[i], outputs_.bias, 0, weight_row(i));
    }
    load(residual_, outputs_.residual, first_token(), column_);
    to_ = const_cast<std::byte*>(address(outputs_.values, first_token(), column_));
    const auto column = static_cast<uint32_t>(own_column());
    const uint32_t gate =
        params_.pair_shift != 0 ? column + column / kTileRows * kTileRows : outputs_.act.gate_column(column);
    partials_ = {partial_at(gate), partial_at(gate + outputs_.up_row)};
  }

  __device__ __forceinline__ void send(const typename T::Acc& acc, const Warp& warp) const {
    const int first = params_.shared.partials + warp.index * params_.shared.partial_bytes + lane() / 4 * 4;
#pragma unroll
    for (int i = 0; i < 4 * T::kUnits * T::kTiles; ++i) {
      const int tile = i / 4 / T::kUnits;
      const int unit = i / 4 % T::kUnits;
      const int token = 8 * unit + lane() % 4 * 2 + i % 2;
      if (token < params_.tokens.count)
        shared_at<float>(first + token * kPitch + 4 * (tile * kTileRows + i / 2 % 2 * 8)) =
            acc[tile][unit][i % 4];
    }
  }

  // After a barrier that follows send().
  __device__ __forceinline__ void store(float gain) {
    if (column_ < 0) return;
    const int stride = 32 * T::kWarps >> outputs_.column_shift;
#pragma unroll 1
    for (int token = first_token(); token < params_.tokens.count; token += stride) {
      const float factor = gain * shared_at<float>(token_factor_at(params_, token));
      std::array<float, 2> sums = add_slices(token);
      const float residual = to_float(residual_, outputs_.residual.type);
      if (token + stride < params_.tokens.count) load(residual_, outputs_.residual, token + stride, column_);
#pragma unroll
      for (int i = 0; i < 2; ++i)
        sums[i] = fmaf(sums[i] * factor, __uint_as_float(scales_[i]), to_float(bias_[i], outputs_.bias.type));
      const float value = outputs_.act(sums[0], sums[1]) + residual;
      const FloatType& type = outputs_.values.type;
      if (type.bytes == 4) {
        *reinterpret_cast<float*>(to_) = value;
      } else {
        *reinterpret_cast<uint16_t*>(to_) = type.is_f16 ? core::encode_f16(value) : core::encode_bf16(value);
      }
      to_ += stride * outputs_.values.token_stride;
    }
  }

 private:
  static constexpr int kPitch = SkinnyLaunch::partial_pitch(T::kBlockM);
  static constexpr uint32_t kWarpRows = T::kTiles * kTileRows;
  static constexpr uint32_t kOne = 0x3F800000U;
  static constexpr uint32_t kMinusZero = 0x80000000U;  // adding it changes no value

  __device__ int own_column() const {
    return static_cast<int>(threadIdx.x) & ((1 << outputs_.column_shift) - 1);
  }
  __device__ int first_token() const { return static_cast<int>(threadIdx.x >> outputs_.column_shift); }
  __device__ int weight_row(int up) const {
    return up == 0 ? outputs_.act.gate_column(column_) : outputs_.act.up_column(column_, outputs_.columns);
  }

  __device__ static const std::byte* address(const Floats& array, uint32_t token, uint32_t column) {
    return array.data + token * array.token_stride + column * array.column_stride;
  }

  // Leaves `bits` as they are if the array is absent.
  __device__ __forceinline__ static void load(uint32_t& bits, const Floats& array, int token, int column) {
    if (array.data == nullptr) return;
    const std::byte* from = address(array, token, column);
    bits = array.type.bytes == 4 ? *reinterpret_cast<const uint32_t*>(from)
                                 : *reinterpret_cast<const uint16_t*>(from);
  }

  // The first K slice's partial of a row of the pass.
  __device__ int partial_at(uint32_t row) const {
    const int warp = static_cast<int>(row / kWarpRows) * params_.k_slices.value();
    return params_.shared.partials + warp * params_.shared.partial_bytes +
           static_cast<int>(row % kWarpRows) * 4;
  }

  __device__ __forceinline__ std::array<float, 2> add_slices(int token) const {
    constexpr int kAtOnce = 8;
    std::array<float, 2> sums{};
#pragma unroll 1
    for (int first = 0; first < params_.k_slices.value(); first += kAtOnce) {
      std::array<std::array<float, kAtOnce>, 2> parts{};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int at = token * kPitch + (first + i) * params_.shared.partial_bytes;
        const bool exists = first + i < params_.k_slices.value();
        parts[0][i] = exists ? shared_at<float>(partials_[0] + at) : 0.0F;
        parts[1][i] = exists ? shared_at<float>(partials_[1] + at) : 0.0F;
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const std::array<float, kAtOnce>& p = parts[i];
        sums[i] += ((p[0] + p[1]) + (p[2] + p[3])) + ((p[4] + p[5]) + (p[6] + p[7]));
      }
    }
    return sums;
  }

  const Params& params_;
  const Outputs& outputs_;
  int column_;  // or -1 for a thread that has none
  std::byte* to_ = nullptr;

  // Of the gate row and the up row. The bits are as loaded.
  std::array<int, 2> partials_{};
  std::array<uint32_t, 2> scales_{kOne, kOne};
  std::array<uint32_t, 2> bias_{kMinusZero, kMinusZero};
  uint32_t residual_ = kMinusZero;
};

}  // namespace lowmm::cuda::skinny
