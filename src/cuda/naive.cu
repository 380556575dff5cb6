// The baseline: one thread for each output, with no tiling and no tensor cores.
#include "cuda/naive.hpp"

#include "cuda/element.cuh"
#include "cuda/epilogue.cuh"
#include "cuda/grid_stride.cuh"

namespace lowmm::cuda {
namespace {

// The end of the run of columns from `begin` that share a scale. It is short enough that an FP32 sum of
// INT8 products is exact.
__device__ int64_t end_of_run(const core::Matrix& matrix, int64_t begin) {
  const int64_t run = matrix.format.block_k == 0 ? 256 : matrix.format.block_k;
  return min(matrix.k, (begin | (run - 1)) + 1);
}

// One row's values in a run are value() x factor. Only a scale without an offset can be factored out.
class Run {
 public:
  __device__ Run(const core::Matrix& matrix, int64_t batch, int64_t row, int64_t begin)
      : matrix_(matrix),
        batch_(batch),
        row_(row),
        scale_(scale_at(matrix, batch, row, begin)),
        offset_(offset_at(matrix, batch, row, begin)) {}

  __device__ float value(int64_t column) const {
    const float element = element_at(matrix_, batch_, row_, column);
    return matrix_.format.offset ? core::dequantized(element, scale_, offset_) : element;
  }

  __device__ double factor() const {
    return matrix_.format.offset ? 1.0 : double{scale_} * matrix_.global(batch_);
  }

 private:
  const core::Matrix& matrix_;
  int64_t batch_;
  int64_t row_;
  float scale_;
  float offset_;
};

__global__ void __launch_bounds__(kStrideThreads, 3)
    naive_kernel(const __grid_constant__ core::GemmProblem problem, const Extent outputs) {
  for_each_position(outputs, [&](const Position& at) {
    double total = 0;
    for (int64_t begin = 0; begin < problem.k;) {
      const int64_t end = min(end_of_run(problem.a, begin), end_of_run(problem.w, begin));
      const Run a(problem.a, at.batch, at.row, begin);
      const Run w(problem.w, at.batch, at.column, begin);
      float sum = 0;
#pragma unroll 1
      for (int64_t k = begin; k < end; ++k) sum += a.value(k) * w.value(k);
      total += sum * (a.factor() * w.factor());
      begin = end;
    }
    finish(problem.out, at.batch, at.row, at.column, static_cast<float>(total));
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
