// Masked ordinary stores, which take any output.
#pragma once

#include "core/codec.hpp"
#include "cuda/epilogue.cuh"
#include "cuda/grouped/redirect.cuh"
#include "cuda/hopper/params.hpp"
#include "cuda/ptx/global_store.cuh"

namespace lowmm::cuda::hopper {

template <bool kBf16>
__device__ __forceinline__ uint2 narrow(float4 sums) {
  const auto pair = [](float low, float high) {
    if constexpr (kBf16)
      return core::bit_cast<uint32_t>(__nv_bfloat162_raw(__floats2bfloat162_rn(low, high)));
    return core::bit_cast<uint32_t>(__half2_raw(__floats2half2_rn(low, high)));
  };
  return {pair(sums.x, sums.y), pair(sums.z, sums.w)};
}

__device__ __forceinline__ float4 add(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

template <bool kBf16>
__device__ __forceinline__ void store_narrow_quad(uint2& place, float4 sums, bool accumulate) {
  if (accumulate) {
    const uint2 old = place;
    const auto widen = [](uint32_t bits) {
      const auto code = static_cast<uint16_t>(bits);
      return kBf16 ? core::decode_bf16(code) : core::decode_f16(code);
    };
    sums = add(sums, {widen(old.x), widen(old.x >> 16), widen(old.y), widen(old.y >> 16)});
  }
  place = narrow<kBf16>(sums);
}

// Four outputs of one token, from a `weight` that is a multiple of four.
__device__ __forceinline__ void store_quad(const Params& params, const Work& work, int token, int weight,
                                           float4 sums) {
  if (token >= work.end) return;
  const core::Output& out = params.out;
  const int batch = work.batch;
  if (params.redirects && params.groups.destination(batch, token) < 0) return;
  if (params.quad_store && weight + 4 <= params.n) {
    const int64_t quad = (batch * out.values.batch_stride + token * out.values.row_stride + weight) >> 2;
    if (out.values.type == DType::bf16) {
      store_narrow_quad<true>(static_cast<uint2*>(out.values.data)[quad], sums, out.accumulate);
    } else if (out.values.type == DType::f16) {
      store_narrow_quad<false>(static_cast<uint2*>(out.values.data)[quad], sums, out.accumulate);
    } else {
      float4& place = static_cast<float4*>(out.values.data)[quad];
      place = out.accumulate ? add(sums, place) : sums;
    }
    return;
  }
#pragma unroll 1
  for (const int end = min(weight + 4, params.n); weight < end; ++weight) {
    if (params.redirects) {
      finish_redirected(out, params.groups, batch, token, weight, sums.x);
    } else {
      finish(out, out.values.index(batch, token, weight), sums.x);
    }
    sums = {sums.y, sums.z, sums.w, 0.0F};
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

  __device__ __forceinline__ void operator()(int token, int weight, float4 sums, bool wanted) const {
    std::byte* to =
        origin_ + static_cast<uint32_t>(token) * pitch_ + (static_cast<uint32_t>(weight) << shift_);
    wanted = wanted && token < tokens_ && weight < weights_;
    ptx::store(to, sums, wanted && type_ == DType::f32);
    ptx::store(to, narrow<true>(sums), wanted && type_ == DType::bf16);
    ptx::store(to, narrow<false>(sums), wanted && type_ == DType::f16);
  }

 private:
  DType type_;
  int shift_;
  int64_t pitch_;
  std::byte* origin_;
  int tokens_;
  int weights_;
};

}  // namespace lowmm::cuda::hopper
