// Masked ordinary stores, which take any output.
#pragma once

#include "core/codec.hpp"
#include "cuda/epilogue.cuh"
#include "cuda/grouped/redirect.cuh"
#include "cuda/hopper/params.hpp"
#include "cuda/pair_codec.cuh"
#include "cuda/ptx/global_load.cuh"
#include "cuda/ptx/global_store.cuh"

namespace lowmm::cuda::hopper {

template <bool kBf16>
__device__ __forceinline__ uint2 narrow(float4 acc) {
  const auto pair = [](float low, float high) {
    if constexpr (kBf16)
      return core::bit_cast<uint32_t>(__nv_bfloat162_raw(__floats2bfloat162_rn(low, high)));
    return core::bit_cast<uint32_t>(__half2_raw(__floats2half2_rn(low, high)));
  };
  return {pair(acc.x, acc.y), pair(acc.z, acc.w)};
}

__device__ __forceinline__ float4 add(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

// `type` is BF16 or FP16.
__device__ __forceinline__ float4 upcast(uint2 quad, DType type) {
  const float2 low = upcast_pair(quad.x, type);
  const float2 high = upcast_pair(quad.y, type);
  return {low.x, low.y, high.x, high.y};
}

// Four outputs of one token, from a `weight` that is a multiple of four.
__device__ __forceinline__ void store_quad(const Params& params, const Work& work, int token, int weight,
                                           float4 acc) {
  if (token >= work.end) return;
  const core::Output& out = params.out;
  const int batch = work.batch;
  if (params.redirects && params.groups.destination(batch, token) < 0) return;
  if (params.quad_store && weight + 4 <= params.n) {
    const int64_t quad = (batch * out.values.batch_stride + token * out.values.row_stride + weight) >> 2;
    const DType type = out.values.type;
    if (type == DType::f32) {
      if (out.accumulate) acc = add(acc, static_cast<const float4*>(out.addend().data)[quad]);
      static_cast<float4*>(out.values.data)[quad] = acc;
    } else {
      if (out.accumulate) acc = add(acc, upcast(static_cast<const uint2*>(out.addend().data)[quad], type));
      static_cast<uint2*>(out.values.data)[quad] =
          type == DType::bf16 ? narrow<true>(acc) : narrow<false>(acc);
    }
    return;
  }
#pragma unroll 1
  for (const int end = min(weight + 4, params.n); weight < end; ++weight) {
    if (params.redirects) {
      finish_redirected(out, params.groups, batch, token, weight, acc.x);
    } else {
      finish(out, out.values.index(batch, token, weight), acc.x);
    }
    acc = {acc.y, acc.z, acc.w, 0.0F};
  }
}

// The same as store_quad() where Params::plain_store holds, without a branch. Places count within the tile.
class PlainStore {
 public:
  __device__ PlainStore(const Params& params, const Work& work)
      : type_(params.out.values.type),
        shift_(type_ == DType::f32 ? 2 : 1),
        pitch_(params.out.values.row_stride << shift_),
        origin_(static_cast<std::byte*>(params.out.values.data) +
                ((work.batch * params.out.values.batch_stride + work.weight) << shift_) +
                work.token * pitch_),
        tokens_(work.end - work.token),
        weights_(params.n - work.weight) {}

  // The 16-bit quad that `accumulate` adds.
  __device__ __forceinline__ uint2 addend(const core::Output& out, int token, int weight) const {
    uint2 quad{};
    ptx::load(quad, address(token, weight) + out.addend_offset, token < tokens_ && weight < weights_);
    return quad;
  }

  __device__ __forceinline__ void operator()(int token, int weight, float4 acc, bool wanted) const {
    std::byte* to = address(token, weight);
    wanted = wanted && token < tokens_ && weight < weights_;
    ptx::store(to, acc, wanted && type_ == DType::f32);
    ptx::store(to, narrow<true>(acc), wanted && type_ == DType::bf16);
    ptx::store(to, narrow<false>(acc), wanted && type_ == DType::f16);
  }

 private:
  __device__ std::byte* address(int token, int weight) const {
    return origin_ + static_cast<uint32_t>(token) * pitch_ + (static_cast<uint32_t>(weight) << shift_);
  }

  DType type_;
  int shift_;
  int64_t pitch_;
  std::byte* origin_;
  int tokens_;
  int weights_;
};

}  // namespace lowmm::cuda::hopper
