// Each token's weighted sum of its experts' rows, in FP32 and in the order of its choices.
#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/alignment.hpp"
#include "cuda/epilogue.cuh"
#include "cuda/grid_stride.cuh"
#include "cuda/icache_warmup.cuh"
#include "cuda/moe/moe.hpp"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/global_load.cuh"
#include "cuda/quantize/vectors.cuh"

namespace lowmm::cuda {
namespace {

using quantizer::FloatVector;
using quantizer::GatheredVector;
using quantizer::HalfVector;

// Adds kAhead choices from `first` on, whose loads are in flight together.
template <class Vector, int kAhead>
__device__ __forceinline__ void add_choices(const core::CombineProblem& problem, int64_t token, int first,
                                            int64_t column, int count, bool live, Values& sums) {
  std::array<int, kAhead> rows;
  std::array<float, kAhead> weights;
  std::array<Vector, kAhead> vectors{};
#pragma unroll
  for (int i = 0; i < kAhead; ++i)
    rows[i] = live && first + i < problem.top_k ? problem.rows[token * problem.top_k + first + i] : -1;
#pragma unroll
  for (int i = 0; i < kAhead; ++i) {
    if (rows[i] >= 0)
      vectors[i].template load<true>(problem.results, rows[i] * problem.results.row_stride + column, count);
  }
  const core::Array& given = problem.weights;
  const auto load_weights = [&](DType type) {
#pragma unroll
    for (int i = 0; i < kAhead; ++i)
      weights[i] = rows[i] >= 0 ? load_float(given.data, type, given.index(0, token, first + i)) : 0.0F;
  };
  // With the branch on the type outside the loop, no load waits for another.
  if (given.type == DType::f32) {
    load_weights(DType::f32);
  } else if (given.type == DType::f16) {
    load_weights(DType::f16);
  } else {
    load_weights(DType::bf16);
  }
#pragma unroll
  for (int i = 0; i < kAhead; ++i) {
    const Values values = vectors[i].values(problem.results.type);
#pragma unroll
    for (int j = 0; j < kVectorElements; ++j) sums[j] = fmaf(weights[i], values[j], sums[j]);
  }
}

// The columns of `vectors` count vectors.
template <class Vector, int kAhead>
__global__ void __launch_bounds__(kStrideThreads, 3)
    combine_kernel(const __grid_constant__ core::CombineProblem problem, const Extent vectors,
                   bool icache_warmup) {
  ptx::launch_dependents();
  const core::MutableArray& out = problem.out.values;
  after_previous_grid(icache_warmup, [&](bool live) {
    for_each_position(vectors, [&](const Position& at) {
      const core::Array& weights = problem.weights;
      ptx::prefetch_word(static_cast<const std::byte*>(weights.data) +
                             weights.index(0, at.row, 0) * core::element_bytes(weights.type),
                         !live);
      const int64_t column = at.column * kVectorElements;
      const int count = cut(kVectorElements, problem.columns - column);
      const int64_t index = out.index(0, at.row, column);
      GatheredVector sums;
      if (live && problem.out.accumulate)
        sums.load<false>({out.data, out.type, 0, 0, out.column_stride}, index, count);
#pragma unroll 1
      for (int first = 0; first < problem.top_k; first += kAhead)
        add_choices<Vector, kAhead>(problem, at.row, first, column, count, live, sums.wide);
      if constexpr (Vector::kAligned) {
        if (live)
          store_values(static_cast<std::byte*>(out.data) + index * core::element_bytes(out.type), out.type,
                       sums.wide);
      } else {
#pragma unroll
        for (int i = 0; i < kVectorElements; ++i) {
          if (live && i < count) store_float(out.data, out.type, index + i * out.column_stride, sums.wide[i]);
        }
      }
    });
  });
}

}  // namespace

void combine(const core::CombineProblem& problem, const planning::DeviceModel& model,
             const Context& context) {
  const Extent vectors(1, problem.tokens, ceil_div(problem.columns, kVectorElements));
  const bool aligned =
      problem.columns % kVectorElements == 0 && rows_aligned(problem.out.values, sizeof(uint4));
  LaunchShape shape = stride_over(vectors, model, /*dependent=*/true);
  shape.max_shared_carveout = true;
  const auto kernel = !aligned                             ? combine_kernel<GatheredVector, 2>
                      : problem.results.type == DType::f32 ? combine_kernel<FloatVector, 4>
                                                           : combine_kernel<HalfVector, 8>;
  launch_kernel(kernel, shape, context.stream, problem, vectors,
                needs_icache_warmup(ceil_div(vectors.count(), kStrideThreads), model.processors));
}

}  // namespace lowmm::cuda
