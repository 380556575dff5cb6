// Dequantizes the rows that a list of indices names.
#include <cmath>
#include <cstdint>

#include "cuda/alignment.hpp"
#include "cuda/cuda.hpp"
#include "cuda/element.cuh"
#include "cuda/grid_stride.cuh"
#include "cuda/pair_codec.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/quantize/lookup.hpp"
#include "cuda/quantize/vectors.cuh"
#include "cuda/runtime/device.hpp"

namespace lowmm::cuda {
namespace {

__device__ __forceinline__ Values load_vector(const core::Array& source, int64_t index) {
  if (source.type == DType::f32) {
    quantizer::FloatVector vector;
    vector.load<true>(source, index, kVectorElements);
    return vector.wide;
  }
  quantizer::HalfVector vector;
  if (core::element_bytes(source.type) == 2) {
    vector.load<true>(source, index, kVectorElements);
    return vector.values(source.type);
  }
  const uint2 codes = *reinterpret_cast<const uint2*>(static_cast<const uint8_t*>(source.data) + index);
  if (source.type == DType::i8) {
    vector.pairs = bytes_to_f16<DType::i8>(codes);
  } else {
    vector.pairs =
        source.type == DType::e4m3 ? bytes_to_f16<DType::e4m3>(codes) : bytes_to_f16<DType::e5m2>(codes);
  }
  return vector.values(DType::f16);
}

// The source's row for one of the output's, or -1 if `rows` names one that it lacks.
__device__ __forceinline__ int64_t source_row(const core::Matrix& source, const core::Indices& rows,
                                              int64_t row) {
  const int64_t chosen = rows[row];
  return chosen >= 0 && chosen < source.rows ? chosen : -1;
}

__device__ __forceinline__ Values vector_at(const core::Matrix& source, int64_t batch, int64_t row,
                                            int64_t column) {
  const float scale = scale_at(source, batch, row, column);
  const float offset = offset_at(source, batch, row, column);
  const float global = source.global(batch);
  Values values = core::is_4bit(source.elements.type)
                      ? nibble_values(source, batch, row, column)
                      : load_vector(source.elements, source.element_index(batch, row, column));
  if (source.format.scaled) {
#pragma unroll
    for (float& value : values) value = core::dequantized(value, scale, offset, global);
  }
  return values;
}

__device__ __forceinline__ float value_at(const core::Matrix& source, int64_t batch, int64_t row,
                                          int64_t column) {
  const float value = element_at(source, batch, row, column);
  if (!source.format.scaled) return value;
  return core::dequantized(value, scale_at(source, batch, row, column), offset_at(source, batch, row, column),
                           source.global(batch));
}

// The columns of `vectors` count vectors, none of which crosses a scale block or a K block.
__global__ void __launch_bounds__(kStrideThreads, 4)
    dequantize_vectors(const __grid_constant__ core::DequantizeProblem problem, const core::Indices rows,
                       const Extent vectors) {
  ptx::launch_dependents_and_wait();
  const core::Matrix& source = problem.source;
  for_each_position(vectors, [&](const Position& at) {
    const int64_t column = at.column * kVectorElements;
    const int64_t row = source_row(source, rows, at.row);
    Values values;
    if (row >= 0) {
      values = vector_at(source, at.batch, row, column);
    } else {
#pragma unroll
      for (float& value : values) value = NAN;
    }
    const core::MutableArray& out = problem.out;
    store_values(static_cast<std::byte*>(out.data) +
                     out.index(at.batch, at.row, column) * core::element_bytes(out.type),
                 out.type, values);
  });
}

__global__ void __launch_bounds__(kStrideThreads, 4)
    dequantize_elements(const __grid_constant__ core::DequantizeProblem problem, const core::Indices rows,
                        const Extent elements) {
  ptx::launch_dependents_and_wait();
  const core::Matrix& source = problem.source;
  for_each_position(elements, [&](const Position& at) {
    const int64_t row = source_row(source, rows, at.row);
    const float value = row >= 0 ? value_at(source, at.batch, row, at.column) : NAN;
    core::store(problem.out.data, problem.out.type, problem.out.index(at.batch, at.row, at.column), value);
  });
}

bool moves_as_vectors(const core::DequantizeProblem& problem) {
  const core::Matrix& source = problem.source;
  const int load_bytes = core::element_bytes(source.elements.type) == 1 ? sizeof(uint2) : sizeof(uint4);
  return source.k % kVectorElements == 0 &&
         (core::is_4bit(source.elements.type) || rows_aligned(source, load_bytes)) &&
         rows_aligned(problem.out, sizeof(uint4));
}

}  // namespace

void dequantize_rows(const core::LookupProblem& lookup, const Context& context) {
  const core::DequantizeProblem& problem = lookup.conversion;
  const bool vectors = moves_as_vectors(problem);
  const Extent extent(problem.batch, lookup.count, problem.source.k / (vectors ? kVectorElements : 1));
  if (extent.count() == 0) return;
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  launch_kernel(vectors ? dequantize_vectors : dequantize_elements,
                stride_over(extent, device, /*dependent=*/true), context.stream, problem, lookup.rows,
                extent);
}

}  // namespace lowmm::cuda
