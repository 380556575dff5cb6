// The quantizer's rules, as quantize/fp8_rule.cuh describes them, that only the norm kernel needs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/epilogue.cuh"
#include "cuda/quantize/general_rule.cuh"

namespace lowmm::cuda::quantizer {

// Stores the first `count` values as FP32, BF16 or FP16; all of them if kAligned.
template <bool kAligned>
__device__ __forceinline__ void store_floats(const core::MutableArray& out, int64_t index, int count,
                                             const Values& values) {
  if constexpr (kAligned) {
    store_values(static_cast<std::byte*>(out.data) + index * (out.type == DType::f32 ? 4 : 2), out.type,
                 values);
  } else {
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) {
      if (i < count) store_float(out.data, out.type, index + i * out.column_stride, values[i]);
    }
  }
}

// A format with no scales.
struct CastRule {
  using Scale = core::BlockScale;

  template <bool kAligned>
  __device__ __forceinline__ static void store(const core::QuantizeProblem& problem, int64_t index, int count,
                                               const Values& values, const Scale& /*scale*/) {
    store_floats<kAligned>(problem.out.elements, index, count, values);
  }
};

// GeneralRule without the code of the other formats.
struct Int8Rule : Fp8Rule {
  __device__ __forceinline__ static Scale scale(const core::QuantizeProblem& problem, const Position& block,
                                                const Found& found) {
    if (problem.given_scales.present()) return Fp8Rule::scale(problem, block, found);
    return core::searched_block({found.amax_bits}, {DType::i8, DType::f32}, problem.amax_cap, 1.0F);
  }

  template <bool kAligned>
  __device__ __forceinline__ static void store(const core::QuantizeProblem& problem, int64_t index, int count,
                                               Values values, const Scale& scale) {
#pragma unroll
    for (float& value : values) value = core::to_element_under_given(value, scale, DType::i8);
    store_bytes<kAligned>(problem.out.elements, index, count, encode_int8(values));
  }
};

}  // namespace lowmm::cuda::quantizer
