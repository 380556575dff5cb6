// The general epilogue of a linear layer: any activation and any residual, from FP32 accumulators.
#include <array>
#include <cstdint>

#include "cuda/epilogue.cuh"
#include "cuda/grid_stride.cuh"
#include "cuda/linear/linear.hpp"
#include "cuda/ptx/dependent_launch.cuh"

namespace lowmm::cuda {
namespace {

constexpr int kOutputs = 4;  // of a thread, `spacing` columns apart

__global__ void __launch_bounds__(kStrideThreads)
    epilogue_kernel(const __grid_constant__ core::EpilogueProblem problem, Extent extent, int64_t spacing) {
  const core::ActivationRule& act = problem.epilogue.act;
  const core::Array& residual = problem.epilogue.residual;
  ptx::launch_dependents_and_wait();
  for_each_position(extent, [&](const Position& at) {
    const float* row =
        static_cast<const float*>(problem.accumulators.data) + at.row * problem.accumulators.row_stride;
    std::array<float3, kOutputs> inputs;
#pragma unroll
    for (int i = 0; i < kOutputs; ++i) {
      const int64_t column = min(at.column + i * spacing, problem.columns - 1);
      inputs[i] = {row[act.gate_column(column)], row[act.up_column(column, problem.columns)],
                   residual.present()
                       ? load_float(residual.data, residual.type, residual.index(0, at.row, column))
                       : -0.0F};
    }
#pragma unroll
    for (int i = 0; i < kOutputs; ++i) {
      const int64_t column = at.column + i * spacing;
      if (column >= problem.columns) break;
      store_float(problem.out.data, problem.out.type, problem.out.index(0, at.row, column),
                  act(inputs[i].x, inputs[i].y) + inputs[i].z);
    }
  });
}

}  // namespace

void run_epilogue(const core::EpilogueProblem& problem, const planning::DeviceModel& model,
                  const Context& context) {
  const int64_t spacing = ceil_div(problem.columns, kOutputs);
  const Extent extent(1, problem.rows, spacing);
  LaunchShape shape = stride_over(extent, model, /*dependent=*/true);
  shape.max_shared_carveout = true;
  launch_kernel(epilogue_kernel, shape, context.stream, problem, extent, spacing);
}

}  // namespace lowmm::cuda
