// One warp casts a segment of a row, or quantizes it to FP8 with the quantizer's bits, into rows of the
// workspace. Those have room for whole vectors.
//
// A Source has kAhead, the loads that a lane keeps in flight; load(column), which gives a Source::Loaded;
// and values(loaded), which are zeros for one that was never loaded and past the row's end.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/problem.hpp"
#include "core/scale_rule.hpp"
#include "cuda/grouped/group_scan.cuh"
#include "cuda/moe/segments.hpp"
#include "cuda/quantize/fp8_rule.cuh"
#include "cuda/quantize/vectors.cuh"

namespace lowmm::cuda::moe {

using quantizer::GatheredVector;
using quantizer::HalfVector;

__device__ __forceinline__ int lane() { return static_cast<int>(threadIdx.x % 32); }

// Calls visit(column, values) on all lanes together, so some columns may lie past `end`.
template <class Source, class Visit>
__device__ __forceinline__ void for_each_vector(const Source& source, int64_t begin, int64_t end,
                                                const Visit& visit) {
#pragma unroll 1
  for (int64_t first = begin; first < end; first += Source::kAhead * kWarpColumns) {
    const int64_t own = first + lane() * kVectorElements;
    std::array<typename Source::Loaded, Source::kAhead> loaded{};
#pragma unroll
    for (int i = 0; i < Source::kAhead; ++i) {
      if (own + i * kWarpColumns < end) loaded[i] = source.load(own + i * kWarpColumns);
    }
#pragma unroll
    for (int i = 0; i < Source::kAhead; ++i) {
      if (first + i * kWarpColumns < end) visit(own + i * kWarpColumns, source.values(loaded[i]));
    }
  }
}

__device__ __forceinline__ uint32_t amax_bits(const Values& values) {
  return quantizer::FloatVector{values}.reduce_max(0);
}

// The bits of a row's largest magnitude. Where the warps of a CTA share the row, each reads only its segment.
template <class Source>
__device__ __forceinline__ uint32_t row_amax(const Source& source, const Segment& segment, int64_t columns) {
  __shared__ uint32_t of_warp[32];
  uint32_t amax = 0;
  for_each_vector(source, segment.cta_has_row ? segment.begin : 0,
                  segment.cta_has_row ? segment.end : columns,
                  [&](int64_t /*column*/, const Values& values) { amax = max(amax, amax_bits(values)); });
  amax = __reduce_max_sync(kWholeWarp, amax);
  if (!segment.cta_has_row) return amax;
  if (lane() == 0) of_warp[threadIdx.x / 32] = amax;
  __syncthreads();
  amax = __reduce_max_sync(kWholeWarp, 32 * lane() < static_cast<int>(blockDim.x) ? of_warp[lane()] : 0);
  __syncthreads();
  return amax;
}

// for_each_row(store) calls store(row) for each row of `out` that gets the segment. Given an `element_row`,
// those rows get only its scales.
template <class Source, class ForEachRow>
__device__ __forceinline__ void write_segment(const core::MutableMatrix& out, const Source& source,
                                              const Segment& segment, const ForEachRow& for_each_row,
                                              int64_t element_row = -1) {
  const DType type = out.elements.type;
  const auto address = [&](int64_t row, int64_t column) {
    return static_cast<std::byte*>(out.elements.data) +
           (row * out.elements.row_stride + column) * core::element_bytes(type);
  };
  if (!out.format.scaled) {
    for_each_vector(source, segment.begin, segment.end, [&](int64_t column, const Values& values) {
      const auto store = [&](int64_t row) { store_values(address(row, column), type, values); };
      if (column < segment.end) element_row >= 0 ? store(element_row) : for_each_row(store);
    });
    return;
  }

  constexpr int kGroupColumns = 128;
  const bool by_groups = out.format.block_k != 0;
  core::BlockScale scale{};
  if (!by_groups) scale = core::searched_scale(row_amax(source, segment, out.k), nullptr, type);
  for_each_vector(source, segment.begin, segment.end, [&](int64_t column, Values values) {
    if (by_groups) {
      uint32_t amax = amax_bits(values);
#pragma unroll
      for (int distance = kGroupColumns / kVectorElements / 2; distance > 0; distance /= 2)
        amax = max(amax, __shfl_xor_sync(kWholeWarp, amax, distance));
      scale = core::searched_scale(amax, nullptr, type);
    }
    if (column >= segment.end) return;
#pragma unroll
    for (float& value : values) value *= scale.multiplier;
    const uint2 codes = type == DType::e4m3 ? quantizer::encode_fp8<DType::e4m3>(values)
                                            : quantizer::encode_fp8<DType::e5m2>(values);
    const bool starts_block = (by_groups ? column & (kGroupColumns - 1) : column) == 0;
    float* const scales =
        static_cast<float*>(out.scales.data) + static_cast<uint64_t>(column) / kGroupColumns;
    const auto store = [&](int64_t row) {
      *reinterpret_cast<uint2*>(static_cast<uint8_t*>(out.elements.data) + row * out.elements.row_stride +
                                column) = codes;
    };
    if (element_row >= 0) store(element_row);
    for_each_row([&](int64_t row) {
      if (element_row < 0) store(row);
      if (starts_block) scales[row * out.scales.row_stride] = scale.scale;
    });
  });
}

}  // namespace lowmm::cuda::moe
