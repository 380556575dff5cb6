// A rule is all that the quantizer's kernels know about a format: how a block gets its scale, how that is
// stored, and how a vector is encoded and stored under it.
#pragma once

#include <cstdint>

#include "core/problem.hpp"
#include "core/scale_rule.hpp"
#include "cuda/pair_codec.cuh"
#include "cuda/quantize/search.cuh"

namespace lowmm::cuda::quantizer {

template <DType kElement>
__device__ __forceinline__ uint2 encode_fp8(const Values& values) {
  const auto pair = [&](int first) { return encode_fp8_pair<kElement>({values[first], values[first + 1]}); };
  return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

template <bool kAligned>
__device__ __forceinline__ void store_bytes(const core::MutableArray& out, int64_t index, int count,
                                            uint2 codes) {
  uint8_t* first = static_cast<uint8_t*>(out.data) + index;
  if constexpr (kAligned) {
    *reinterpret_cast<uint2*>(first) = codes;
  } else {
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) {
      if (i < count)
        first[i * out.column_stride] = static_cast<uint8_t>((i < 4 ? codes.x : codes.y) >> i % 4 * 8);
    }
  }
}

// E4M3 or E5M2 under FP32 scales.
struct Fp8Rule {
  using Scale = core::BlockScale;
  static constexpr Search kSearch = Search::amax;

  // `block` counts blocks. `found` is ignored where scales are given.
  __device__ __forceinline__ static Scale scale(const core::QuantizeProblem& problem, const Position& block,
                                                const Found& found) {
    const core::Array& given = problem.given_scales;
    if (!given.present())
      return core::searched_scale(found.amax_bits, problem.amax_cap, problem.out.elements.type);
    return core::given_scale(
        static_cast<const float*>(given.data)[given.index(block.batch, block.row, block.column)]);
  }

  __device__ __forceinline__ static void store_scale(const core::QuantizeProblem& problem,
                                                     const Position& block, const Scale& scale) {
    const core::MutableArray& scales = problem.out.scales;
    static_cast<float*>(scales.data)[scales.index(block.batch, block.row, block.column)] = scale.scale;
  }

  // Stores the first `count` values from element `index` on; all of them if kAligned.
  template <bool kAligned>
  __device__ __forceinline__ static void store(const core::QuantizeProblem& problem, int64_t index, int count,
                                               Values values, const Scale& scale) {
    if (problem.given_scales.present()) {
#pragma unroll
      for (float& value : values) value = core::under_given_scale(value, scale.multiplier);
    } else {
#pragma unroll
      for (float& value : values) value *= scale.multiplier;
    }
    const core::MutableArray& out = problem.out.elements;
    store_bytes<kAligned>(
        out, index, count,
        out.type == DType::e4m3 ? encode_fp8<DType::e4m3>(values) : encode_fp8<DType::e5m2>(values));
  }
};

}  // namespace lowmm::cuda::quantizer
