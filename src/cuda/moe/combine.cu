// Each token's weighted sum of its experts' rows, in FP32 and in the order of its choices.
#include <algorithm>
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
  for (int i = 0; i < kAhead; ++i) {
    const bool exists = live && first + i < problem.slots;
    rows[i] = exists ? problem.table.rows[token * problem.slots + first + i] : -1;
    weights[i] = exists ? problem.table.weights[token * problem.slots + first + i] : 0;
  }
#pragma unroll
  for (int i = 0; i < kAhead; ++i) {
    if (rows[i] >= 0)
      vectors[i].template load<true>(problem.results, rows[i] * problem.results.row_stride + column, count);
  }
#pragma unroll
  for (int i = 0; i < kAhead; ++i) {
    const Values values = vectors[i].values(problem.results.type);
#pragma unroll
    for (int j = 0; j < kVectorElements; ++j)
      sums[j] = fmaf(rows[i] >= 0 ? weights[i] : 0, values[j], sums[j]);
  }
}

template <bool kAligned>
__device__ __forceinline__ void add_addend(const core::Array& addend, int64_t token, int64_t column,
                                           int count, Values& sums) {
  const auto add = [&](auto vector) {
    vector.template load<false>(addend, addend.index(0, token, column), count);
    const Values values = vector.values(addend.type);
#pragma unroll
    for (int j = 0; j < kVectorElements; ++j) sums[j] += values[j];
  };
  if constexpr (kAligned) {
    addend.type == DType::f32 ? add(FloatVector{}) : add(HalfVector{});
  } else {
    add(GatheredVector{});
  }
}

// The columns of `vectors` count vectors.
template <class Vector, int kAhead>
__global__ void __launch_bounds__(kStrideThreads, 3)
    combine_kernel(const __grid_constant__ core::CombineProblem problem, const Extent vectors,
                   bool icache_warmup) {
  ptx::launch_dependents();
  const core::MutableArray& out = problem.out;
  after_previous_grid(icache_warmup, [&](bool live) {
    for_each_position(vectors, [&](const Position& at) {
      const int64_t column = at.column * kVectorElements;
      const int count = cut(kVectorElements, problem.columns - column);
      const int64_t index = out.index(0, at.row, column);
      Values sums{};
#pragma unroll 1
      for (const core::Array& addend : problem.addends) {
        if (live && addend.present()) add_addend<Vector::kAligned>(addend, at.row, column, count, sums);
      }
#pragma unroll 1
      for (int first = 0; first < problem.slots; first += kAhead)
        add_choices<Vector, kAhead>(problem, at.row, first, column, count, live, sums);
      if constexpr (Vector::kAligned) {
        if (live)
          store_values(static_cast<std::byte*>(out.data) + index * core::element_bytes(out.type), out.type,
                       sums);
      } else {
#pragma unroll
        for (int i = 0; i < kVectorElements; ++i) {
          if (live && i < count) store_float(out.data, out.type, index + i * out.column_stride, sums[i]);
        }
      }
    });
  });
}

}  // namespace

void combine(const core::CombineProblem& problem, const planning::DeviceModel& model,
             const Context& context) {
  const Extent vectors(1, problem.tokens, ceil_div(problem.columns, kVectorElements));
  const bool aligned = problem.columns % kVectorElements == 0 && rows_aligned(problem.out, sizeof(uint4)) &&
                       std::ranges::all_of(problem.addends, [](const core::Array& addend) {
                         return !addend.present() || rows_aligned(addend, sizeof(uint4));
                       });
  LaunchShape shape = stride_over(vectors, model, /*dependent=*/true);
  shape.max_shared_carveout = true;
  const auto kernel = !aligned                             ? combine_kernel<GatheredVector, 2>
                      : problem.results.type == DType::f32 ? combine_kernel<FloatVector, 4>
                                                           : combine_kernel<HalfVector, 8>;
  launch_kernel(kernel, shape, context.stream, problem, vectors,
                needs_icache_warmup(ceil_div(vectors.count(), kStrideThreads), model.processors));
}

}  // namespace lowmm::cuda
