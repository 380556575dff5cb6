// The end of a pass in the expert kernel. Each warp scales its own partials, since in a combine they belong
// to different experts. The threads then add them in the order of the warps, so the result is deterministic.
#pragma once

#include <array>

#include "cuda/skinny/batches.cuh"
#include "cuda/skinny/epilogue.cuh"

namespace lowmm::cuda::skinny {

template <class T>
class ExpertEpilogue {
 public:
  __device__ ExpertEpilogue(const ExpertParams& params, const Pass& pass, const Job& job)
      : params_(params),
        layer_(params.layer),
        outputs_(params.layer.outputs),
        pass_(pass),
        job_(job),
        thread_(static_cast<int>(fresh_thread_index())) {}

  // Before the main loop, for a warp that works.
  __device__ __forceinline__ void prefetch() const {
    const auto fetch = [&](const Floats& vector) {
      if (vector.present())
        ptx::prefetch_word(address_of(vector, pass_.expert(params_, job_), weight_row()), true);
    };
    if (T::kEpilogueScales) fetch(outputs_.weight_scales);
    fetch(outputs_.bias);
  }

  // The first K slice adds the bias.
  __device__ __forceinline__ void scale(ptx::MmaAcc& acc, float gain) const {
    std::array scales{kOneBits, kOneBits};
    std::array biases{kMinusZeroBits, kMinusZeroBits};
    const int expert = pass_.expert(params_, job_);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (T::kEpilogueScales) load_bits(scales[i], outputs_.weight_scales, expert, weight_row() + 8 * i);
      load_bits(biases[i], outputs_.bias, expert, weight_row() + 8 * i);
    }
    const float weight = params_.combines ? pass_.batch().weights[job_.member] : 1;
    const int token = Pass::row(params_, job_) / 8 * 8 + thread_ % 4 * 2;
    const float2 factors = T::kTakesFp8 ? shared_at<float2>(token_factor_at(layer_, token)) : float2{1, 1};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float bias = job_.k_slice == 0 ? to_float(biases[i / 2], outputs_.bias.type) : 0;
      const float sum = acc[i] * gain * (i % 2 == 0 ? factors.x : factors.y);
      acc[i] = fmaf(sum, __uint_as_float(scales[i / 2]), bias) * weight;
    }
  }

  __device__ __forceinline__ void send(const ptx::MmaAcc& acc, int warp) const {
    if (params_.combines) return send_partials(layer_, acc, warp, -(job_.member % 8), 1);
    send_partials(layer_, acc, warp, 0, pass_.batch().rows);
  }

  // Before the barrier, so that they are on their way.
  __device__ __forceinline__ void load_addends() {
    if (!params_.combines || thread_ >= job_.units * kTileRows) return;
    const int column = pass_.first_unit() * kTileRows + thread_;
    load_bits(addends_[0], params_.previous, pass_.batch().token, column);
    load_bits(addends_[1], outputs_.residual, pass_.batch().token, column);
  }

  // After a barrier that follows send().
  __device__ __forceinline__ void store() const { params_.combines ? combine() : store_rows(); }

 private:
  __device__ int weight_row() const { return pass_.tile(params_, job_) * kTileRows + thread_ % 32 / 4; }
  __device__ int partials_of(int warp) const {
    return layer_.shared.partials + warp * layer_.shared.partial_bytes;
  }

  __device__ __forceinline__ void combine() const {
    if (thread_ >= job_.units * kTileRows) return;
    const int parts = pass_.batch().rows * job_.k_slices;
    const int first = partials_of(thread_ / kTileRows * parts) + thread_ % kTileRows * 4;
    float sum = 0;
#pragma unroll
    for (int part = 0; part < kWarps; ++part)
      sum += part < parts ? shared_at<float>(first + part * SkinnyLaunch::kPartialPitch) : 0;
    sum += to_float(addends_[0], params_.previous.type) + to_float(addends_[1], outputs_.residual.type);
    store_at(outputs_.values, pass_.batch().token, pass_.first_unit() * kTileRows + thread_, sum);
  }

  // A thread takes four adjacent rows of a tile, for one token. The output lies in the workspace.
  __device__ __forceinline__ void store_rows() const {
    const Batch& batch = pass_.batch();
    const core::ActivationRule& act = outputs_.act;
#pragma unroll 1
    for (int item = thread_ / 4; item < job_.units * batch.rows; item += 32 * kWarps / 4) {
      const int token = small_quotient(item, job_.units);
      const int unit = item - token * job_.units;
      const int own = token * SkinnyLaunch::kPartialPitch + thread_ % 4 * 16;
      const int first = partials_of(unit * job_.k_slices << layer_.pair_shift) + own;
      const int up_tile = layer_.pair_shift * job_.k_slices * layer_.shared.partial_bytes;
      float4 x = shared_at<float4>(first);
      float4 up = shared_at<float4>(first + up_tile);
#pragma unroll 1
      for (int slice = 1; slice < job_.k_slices; ++slice) {
        add(x, shared_at<float4>(first + slice * layer_.shared.partial_bytes));
        add(up, shared_at<float4>(first + up_tile + slice * layer_.shared.partial_bytes));
      }
      const int column = (pass_.first_unit() + unit) * kTileRows + thread_ % 4 * 4;
      if (act.interleaved) {
        up = {x.y, x.w, 0, 0};
        x = {x.x, x.z, 0, 0};
      }
#pragma unroll 1
      for (int pair = 0; pair < (act.interleaved ? 1 : 2); ++pair) {
        const float2 values = act.present() ? float2{act(x.x, up.x), act(x.y, up.y)} : float2{x.x, x.y};
        store_pair(batch.choices[token], act.interleaved ? column / 2 : column + 2 * pair, values);
        x = {x.z, x.w, 0, 0};
        up = {up.z, up.w, 0, 0};
      }
    }
  }

  __device__ __forceinline__ static void add(float4& sum, float4 part) {
    sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
  }

  __device__ __forceinline__ void store_pair(int row, int column, float2 values) const {
    auto* to = const_cast<std::byte*>(address_of(outputs_.values, row, column));
    const FloatType& type = outputs_.values.type;
    if (T::kType == DType::f16 && type.bytes == 4) {
      *reinterpret_cast<float2*>(to) = values;
    } else {
      *reinterpret_cast<uint32_t*>(to) =
          narrow_pair(values, T::kType == DType::f16 && type.is_f16 ? DType::f16 : DType::bf16);
    }
  }

  const ExpertParams& params_;
  const Params& layer_;
  const Outputs& outputs_;
  const Pass& pass_;
  const Job& job_;
  int thread_;
  std::array<uint32_t, 2> addends_{kMinusZeroBits, kMinusZeroBits};
};

}  // namespace lowmm::cuda::skinny
