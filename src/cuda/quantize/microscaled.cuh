// The microscaled formats from aligned 16-bit rows. Their blocks are so short that a thread takes whole ones:
// it needs no other thread's values, and its codes fill 16-byte stores.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "core/problem.hpp"
#include "core/scale_rule.hpp"
#include "cuda/grid_stride.cuh"
#include "cuda/nibble_bits.hpp"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/quantize/general_rule.cuh"
#include "cuda/quantize/vectors.cuh"

namespace lowmm::cuda::quantizer {

inline constexpr int kRunElements = 32;

// The columns of `runs` count runs of kRunElements.
template <DType kElement, DType kScale, int kBlock>
__global__ void __launch_bounds__(kStrideThreads, 5)
    quantize_microscaled(const __grid_constant__ core::QuantizeProblem problem, const Extent runs) {
  constexpr int kVectors = kRunElements / kVectorElements;
  constexpr int kBlockVectors = kBlock / kVectorElements;
  constexpr int kStores = kRunElements * bit_width(kElement) / 128;
  const core::ScaleRule rule{kElement, kScale, DType::none, problem.rule.rounding};
  const core::Array& source = problem.source;
  const core::MutableMatrix& out = problem.out;
  ptx::launch_dependents_and_wait();
  for_each_position(runs, [&](const Position& at) {
    const int64_t column = at.column * kRunElements;
    const int64_t first = source.index(at.batch, at.row, 0) + column;
    std::array<HalfVector, kVectors> vectors;
#pragma unroll
    for (int i = 0; i < kVectors; ++i)
      vectors[i].template load<false>(source, first + i * kVectorElements, kVectorElements);
    const float global = kScale == DType::e4m3 ? global_scale_of(problem, at.batch) : 1.0F;

    std::array<std::conditional_t<kElement == DType::e2m1, uint32_t, uint2>, kVectors> codes;
#pragma unroll
    for (int begin = 0; begin < kVectors; begin += kBlockVectors) {
      uint32_t running_max = 0;
#pragma unroll
      for (int i = begin; i < begin + kBlockVectors; ++i) running_max = vectors[i].reduce_max(running_max);
      const core::BlockScale block = core::searched_block({HalfVector::amax_bits(running_max, source.type)},
                                                          rule, problem.amax_cap, global);
      core::store(
          out.scales.data, kScale,
          out.scales.index(at.batch, at.row, at.column * (kRunElements / kBlock) + begin / kBlockVectors),
          block.scale);
#pragma unroll
      for (int i = begin; i < begin + kBlockVectors; ++i) {
        Values values = vectors[i].values(source.type);
#pragma unroll
        for (float& value : values) value *= block.multiplier;
        if constexpr (kElement == DType::e2m1) {
          codes[i] = encode_e2m1_word(values) & (block.multiplier > 0 ? ~0U : 0U);  // neither 0 nor NaN
        } else {
          codes[i] = encode_fp8<kElement>(values);
        }
      }
    }
    if constexpr (kScale == DType::e4m3) copy_given_global_scale(problem, at);
    auto* target =
        reinterpret_cast<uint4*>(static_cast<uint8_t*>(out.elements.data) +
                                 core::bytes_of(kElement, out.elements.index(at.batch, at.row, 0) + column));
    const auto stores = core::bit_cast<std::array<uint4, kStores>>(codes);
#pragma unroll
    for (int i = 0; i < kStores; ++i) target[i] = stores[i];
  });
}

}  // namespace lowmm::cuda::quantizer
