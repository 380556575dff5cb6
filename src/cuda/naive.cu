// The baseline: one thread for each output, with no tiling and no tensor cores.
#include "cuda/naive.hpp"

#include "cuda/element.cuh"
#include "cuda/epilogue.cuh"
#include "cuda/grid_stride.cuh"

namespace lowmm::cuda {
namespace {

// The end of the run of columns from `begin` that share a scale.
__device__ int64_t end_of_block(const core::Matrix& matrix, int64_t begin) {
  const int64_t block = matrix.format.block_k;
  return block == 0 ? matrix.k : min(matrix.k, (begin / block + 1) * block);
}

__global__ void __launch_bounds__(kStrideThreads, 4)
    naive_kernel(const core::GemmProblem problem, const Extent outputs) {
  const core::Matrix& a = problem.a;
  const core::Matrix& w = problem.w;
  for_each_position(outputs, [&](const Position& at) {
    float total = 0;
    for (int64_t begin = 0; begin < problem.k;) {
      const int64_t end = min(end_of_block(a, begin), end_of_block(w, begin));
      float sum = 0;
#pragma unroll 1
      for (int64_t k = begin; k < end; ++k) {
        sum += element_at(a, at.batch, at.row, k) * element_at(w, at.batch, at.column, k);
      }
      total += sum * (scale_at(a, at.batch, at.row, begin) * scale_at(w, at.batch, at.column, begin));
      begin = end;
    }
    finish(problem.out, at.batch, at.row, at.column, total);
  });
}

}  // namespace

void launch_naive(const core::GemmProblem& problem, const planning::DeviceModel& device,
                  const Context& context) {
  const Extent outputs(problem.batch, problem.m, problem.n);
  launch_kernel(naive_kernel, stride_over(outputs, device, /*dependent=*/false), context.stream, problem,
                outputs);
}

}  // namespace lowmm::cuda
