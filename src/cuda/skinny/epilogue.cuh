// The epilogue of one pass. The warps leave their partials in shared memory. Each thread then takes one
// output column for some of the tokens, and adds the K slices in order, so the result is deterministic.
//
// The next kernel waits for all that follows the main loop. So scales, bias and residual are loaded before
// it, while the tokens are on their way, and wait in shared memory.
#pragma once

#include "cuda/floats.cuh"
#include "cuda/skinny/panel.cuh"

namespace lowmm::cuda::skinny {

// Leaves a warp's accumulators where Epilogue::store() finds them. Their first column is `first_token`, and
// only the tokens from 0 to `tokens` count.
__device__ __forceinline__ void send_partials(const Params& params, const ptx::MmaAcc& acc, int warp,
                                              int first_token, uint32_t tokens) {
  const auto lane = static_cast<int>(fresh_thread_index() % 32);
  const int first = params.shared.partials + warp * params.shared.partial_bytes + lane / 4 * 4;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int token = first_token + lane % 4 * 2 + i % 2;
    if (static_cast<uint32_t>(token) < tokens)
      shared_at<float>(first + token * SkinnyLaunch::kPartialPitch + i / 2 * 32) = acc[i];
  }
}

// A thread makes one before the main loop and another after it, so that none holds registers during it.
template <class T>
class Epilogue {
 public:
  // For the pass that starts at this tile of the share.
  __device__ Epilogue(const Params& params, const Share& share, int first_tile)
      : params_(params), outputs_(params.outputs), thread_(fresh_thread_index()) {
    if (__all_sync(~0U, first_token() >= params.tokens.count)) return;  // as most warps do
    const int unit = share.first_unit + (first_tile >> params.pair_shift);
    const int rows = min(params.pass_tiles, share.tiles - first_tile) * kTileRows;
    column_ = unit * (outputs_.act.interleaved ? kTileRows / 2 : kTileRows) + own_column();
    works_ = own_column() < (outputs_.act.gated ? rows / 2 : rows) && column_ < outputs_.columns &&
             first_token() < params.tokens.count;
    const auto column = static_cast<uint32_t>(own_column());
    const uint32_t gate =
        params.pair_shift != 0 ? column + column / kTileRows * kTileRows : outputs_.act.gate_column(column);
    partials_ = {partial_at(gate), partial_at(gate + outputs_.up_row)};
  }

  // Before the previous kernel has ended.
  __device__ __forceinline__ void prefetch() const {
#pragma unroll
    for (int i = T::kEpilogueScales ? 0 : 2; i < 4; ++i) {
      const Floats& vector = i < 2 ? outputs_.weight_scales : outputs_.bias;
      ptx::prefetch_word(address_of(vector, 0, weight_row(i % 2)), vector.present() && works_);
    }
  }

  __device__ __forceinline__ void load() {
    if (!works_) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (T::kEpilogueScales) load_bits(scales_[i], outputs_.weight_scales, 0, weight_row(i));
      load_bits(bias_[i], outputs_.bias, 0, weight_row(i));
    }
    load_bits(residual_, outputs_.residual, first_token(), column_);
  }

  // Waits for those loads.
  __device__ __forceinline__ void keep() const {
    if (!works_) return;
    shared_at<uint32_t>(residual_at()) = residual_;
    if (first_token() > 0) return;
    shared_at<float4>(factors_at()) = {__uint_as_float(scales_[0]), __uint_as_float(scales_[1]),
                                       to_float(bias_[0], outputs_.bias.type),
                                       to_float(bias_[1], outputs_.bias.type)};
  }

  // After a barrier that follows send_partials().
  __device__ __forceinline__ void store(float gain) {
    if (!works_) return;
    const int stride = 32 * kWarps >> outputs_.column_shift;
    const float4 factors = shared_at<float4>(factors_at());
    residual_ = shared_at<uint32_t>(residual_at());
#pragma unroll 1
    for (int token = first_token(); token < params_.tokens.count; token += stride) {
      const float factor = gain * shared_at<float>(token_factor_at(params_, token));
      const std::array<float, 2> sums = add_slices(token);
      const float value = outputs_.act(fmaf(sums[0] * factor, factors.x, factors.z),
                                       fmaf(sums[1] * factor, factors.y, factors.w)) +
                          to_float(residual_, outputs_.residual.type);
      store_at(outputs_.values, token, column_, value);
      if (token + stride < params_.tokens.count)
        load_bits(residual_, outputs_.residual, token + stride, column_);
    }
  }

 private:
  __device__ int own_column() const { return static_cast<int>(thread_) & ((1 << outputs_.column_shift) - 1); }
  __device__ int first_token() const { return static_cast<int>(thread_ >> outputs_.column_shift); }
  __device__ int weight_row(int up) const {
    return up == 0 ? outputs_.act.gate_column(column_) : outputs_.act.up_column(column_, outputs_.columns);
  }

  __device__ int residual_at() const { return params_.shared.kept + 4 * static_cast<int>(thread_); }
  __device__ int factors_at() const { return params_.shared.kept + 4 * 32 * kWarps + 16 * own_column(); }

  // The first K slice's partial of a row of the pass.
  __device__ int partial_at(uint32_t row) const {
    const int warp = static_cast<int>(row / kTileRows) * params_.k_slices.value();
    return params_.shared.partials + warp * params_.shared.partial_bytes +
           static_cast<int>(row % kTileRows) * 4;
  }

  __device__ __forceinline__ std::array<float, 2> add_slices(int token) const {
    constexpr int kAtOnce = 8;
    std::array<float, 2> sums{};
#pragma unroll 1
    for (int first = 0; first < params_.k_slices.value(); first += kAtOnce) {
      std::array<std::array<float, kAtOnce>, 2> parts{};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int at = token * SkinnyLaunch::kPartialPitch + (first + i) * params_.shared.partial_bytes;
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
  uint32_t thread_;
  int column_ = 0;
  bool works_ = false;

  // Of the gate row and the up row. The bits are as loaded.
  std::array<int, 2> partials_{};
  std::array<uint32_t, 2> scales_{kOneBits, kOneBits};
  std::array<uint32_t, 2> bias_{kMinusZeroBits, kMinusZeroBits};
  uint32_t residual_ = kMinusZeroBits;
};

}  // namespace lowmm::cuda::skinny
