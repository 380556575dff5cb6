// The baseline: one thread for each output, with no tiling and no tensor cores.
#include "cuda/naive.hpp"

#include "cuda/element.cuh"
#include "cuda/epilogue.cuh"
#include "cuda/grid_stride.cuh"
#include "cuda/grouped/redirect.cuh"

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

// One output's sum over the columns [begin, last) of K.
__device__ float sum_at(const core::GemmProblem& problem, const Position& at, int64_t begin, int64_t last) {
  double total = 0;
  while (begin < last) {
    const int64_t end = min(min(end_of_run(problem.a, begin), end_of_run(problem.w, begin)), last);
    const Run a(problem.a, at.batch, at.row, begin);
    const Run w(problem.w, at.batch, at.column, begin);
    float sum = 0;
#pragma unroll 1
    for (int64_t k = begin; k < end; ++k) sum += a.value(k) * w.value(k);
    total += sum * (a.factor() * w.factor());
    begin = end;
  }
  return static_cast<float>(total);
}

__global__ void __launch_bounds__(kStrideThreads, 3)
    naive_kernel(const __grid_constant__ core::GemmProblem problem, const Extent outputs) {
  for_each_position(outputs, [&](const Position& at) {
    finish(problem.out, at.batch, at.row, at.column, sum_at(problem, at, 0, problem.k));
  });
}

// The tiles of the table are single rows. `outputs` has no batch dimension where the groups share their rows.
__global__ void __launch_bounds__(kStrideThreads, 2)
    naive_grouped_kernel(const __grid_constant__ core::GroupedProblem problem, const core::GroupTable table,
                         const Extent outputs) {
  const core::GemmProblem& gemm = problem.gemm;
  const core::GroupRule& rule = problem.groups;
  for_each_position(outputs, [&](Position at) {
    if (rule.kind == Groups::ids) {
      at.batch = rule.id(at.row);
    } else if (rule.axis == Groups::m && rule.kind != Groups::masked) {
      at.batch = at.row < table.tiles() ? table.group_of(at.row) : -1;
    }
    if (at.batch < 0) return;
    const core::GroupSpan span = table.entries[at.batch].span;
    const bool along_k = rule.axis == Groups::k;
    if (!along_k && at.row >= span.first + span.count) return;
    const float sum = sum_at(gemm, at, along_k ? span.first : 0, along_k ? span.first + span.count : gemm.k);
    finish_redirected(gemm.out, rule, static_cast<int>(at.batch), at.row, at.column,
                      sum + bias_at(gemm.out, at.batch, at.column));
  });
}

}  // namespace

void launch_naive(const core::GemmProblem& problem, const planning::DeviceModel& device,
                  const Context& context) {
  const Extent outputs(problem.batch, problem.m, problem.n);
  launch_kernel(naive_kernel, stride_over(outputs, device, /*dependent=*/false), context.stream, problem,
                outputs);
}

void launch_naive(const core::GroupedProblem& problem, const core::GroupTable& table,
                  const planning::DeviceModel& device, const Context& context) {
  const bool batched = problem.groups.axis == Groups::k || problem.groups.kind == Groups::masked;
  const Extent outputs(batched ? problem.gemm.batch : 1, problem.gemm.m, problem.gemm.n);
  launch_kernel(naive_grouped_kernel, stride_over(outputs, device, /*dependent=*/false), context.stream,
                problem, table, outputs);
}

}  // namespace lowmm::cuda
