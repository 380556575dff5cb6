// The split-K reduction: sums the partials, always in the same order, and runs the epilogue.
#include <array>

#include "cuda/epilogue.cuh"
#include "cuda/grid_stride.cuh"
#include "cuda/portable/portable.hpp"
#include "cuda/ptx/dependent_launch.cuh"

namespace lowmm::cuda::portable {
namespace {

__global__ void __launch_bounds__(kStrideThreads, 4)
    reduce_kernel(const core::MutableArray partials, int split_k, const Extent outputs,
                  const core::Output out) {
  ptx::launch_dependents_and_wait();
  for_each_position(outputs, [&](const Position& at) {
    const float* first =
        static_cast<const float*>(partials.data) + partials.index(at.batch, at.row, at.column);
    float sum = 0;
#pragma unroll 1
    for (int begin = 0; begin < split_k; begin += planning::kPortableMaxSplitK) {
      std::array<float, planning::kPortableMaxSplitK> parts;  // all in flight at once
#pragma unroll
      for (int i = 0; i < planning::kPortableMaxSplitK; ++i)
        parts[i] = begin + i < split_k ? first[(begin + i) * outputs.count()] : 0.0F;
#pragma unroll
      for (const float part : parts) sum += part;
    }
    finish(out, at.batch, at.row, at.column, sum);
  });
}

}  // namespace

void launch(const core::GemmProblem& problem, const planning::ReduceLaunch& plan,
            const planning::DeviceModel& device, const Context& context) {
  const Extent outputs(problem.batch, problem.m, problem.n);
  launch_kernel(reduce_kernel, stride_over(outputs, device, /*dependent=*/true), context.stream,
                partial_sums(problem, context), plan.split_k, outputs, problem.out);
}

}  // namespace lowmm::cuda::portable
