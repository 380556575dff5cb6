// The rules that follow core/scale_rule.hpp step by step, choosing the format at run time.
#pragma once

#include <cstdint>

#include "core/problem.hpp"
#include "core/scale_rule.hpp"
#include "cuda/pair_codec.cuh"
#include "cuda/quantize/fp8_rule.cuh"
#include "cuda/quantize/search.cuh"

namespace lowmm::cuda::quantizer {

// NVFP4's global scale: the caller's, or the one that an earlier launch found.
__device__ __forceinline__ float global_scale_of(const core::QuantizeProblem& problem, int64_t batch) {
  const core::Array& given = problem.given_global_scale;
  return given.present() ? static_cast<const float*>(given.data)[given.index(batch, 0, 0)]
                         : problem.out.global(batch);
}

__device__ __forceinline__ void copy_given_global_scale(const core::QuantizeProblem& problem,
                                                        const Position& block) {
  if (!problem.given_global_scale.present() || block.row != 0 || block.column != 0) return;
  const core::MutableArray& out = problem.out.global_scale;
  static_cast<float*>(out.data)[out.index(block.batch, 0, 0)] = global_scale_of(problem, block.batch);
}

template <int kBits, class Encode>
__device__ __forceinline__ uint32_t word_of(const Values& values, int first, Encode encode) {
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < 32 / kBits; ++i) word |= uint32_t{encode(values[first + i])} << kBits * i;
  return word;
}

__device__ __forceinline__ uint2 encode_int8(const Values& values) {
  return {word_of<8>(values, 0, core::encode_i8), word_of<8>(values, 4, core::encode_i8)};
}

struct GeneralRule {
  using Scale = core::BlockScale;
  static constexpr Search kSearch = Search::range;

  __device__ __forceinline__ static Scale scale(const core::QuantizeProblem& problem, const Position& block,
                                                const Found& found) {
    const core::Array& given = problem.given_scales;
    if (given.present()) {
      return core::given_block(
          static_cast<const float*>(given.data)[given.index(block.batch, block.row, block.column)],
          problem.rule);
    }
    return core::searched_block(found.range(), problem.rule, problem.amax_cap,
                                global_scale_of(problem, block.batch));
  }

  __device__ __forceinline__ static void store_scale(const core::QuantizeProblem& problem,
                                                     const Position& block, const Scale& scale) {
    const auto store = [&](const core::MutableArray& array, float value) {
      core::store(array.data, array.type, array.index(block.batch, block.row, block.column), value);
    };
    store(problem.out.scales, scale.scale);
    if (problem.out.offsets.present()) store(problem.out.offsets, scale.offset);
    copy_given_global_scale(problem, block);
  }

  template <bool kAligned>
  __device__ __forceinline__ static void store(const core::QuantizeProblem& problem, int64_t index, int count,
                                               Values values, const Scale& scale) {
    const core::MutableArray& out = problem.out.elements;
    const bool given = problem.given_scales.present();  // only for integers
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) {
      const float value = given && isnan(values[i]) ? INFINITY : values[i];
      values[i] = kAligned || i < count ? core::to_element(value, scale, out.type) : 0.0F;
    }
    if (!core::is_4bit(out.type)) {
      const uint2 codes = out.type == DType::i8 ? encode_int8(values) : encode_fp8<DType::e4m3>(values);
      store_bytes<kAligned>(out, index, count, codes);
      return;
    }
    const uint32_t codes = out.type == DType::i4 ? word_of<4>(values, 0, core::encode_i4)
                                                 : word_of<4>(values, 0, core::encode_e2m1);
    uint8_t* first = static_cast<uint8_t*>(out.data) + (index >> 1);
    if constexpr (kAligned) {
      *reinterpret_cast<uint32_t*>(first) = codes;
    } else {
#pragma unroll
      for (int pair = 0; pair < kVectorElements / 2; ++pair) {
        if (2 * pair < count) first[pair] = static_cast<uint8_t>(codes >> 8 * pair);
      }
    }
  }
};

// Finds NVFP4's global scale, as the scale of a block that spans the matrix. It stores no element.
struct GlobalScaleRule {
  using Scale = core::BlockScale;
  static constexpr Search kSearch = Search::finite_amax;

  __device__ __forceinline__ static Scale scale(const core::QuantizeProblem& problem,
                                                const Position& /*block*/, const Found& found) {
    return {core::searched_global_scale(found.amax_bits, problem.amax_cap), 0.0F};
  }

  __device__ __forceinline__ static void store_scale(const core::QuantizeProblem& problem,
                                                     const Position& block, const Scale& scale) {
    Fp8Rule::store_scale(problem, block, scale);
  }
};

}  // namespace lowmm::cuda::quantizer
