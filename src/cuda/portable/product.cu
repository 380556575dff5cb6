// Lists the portable kernels, and launches one.
#include <array>
#include <cstddef>
#include <utility>

#include "cuda/portable/kernel.cuh"
#include "cuda/portable/portable.hpp"
#include "cuda/runtime/launch.hpp"
#include "plan/portable_layout.hpp"

namespace lowmm::cuda::portable {
namespace {

using KernelFunction = void (*)(Parameters);

template <class Arithmetic>
KernelFunction kernel_for(int tile) {
  return [tile]<size_t... kTiles>(std::index_sequence<kTiles...>) {
    return std::array<KernelFunction, sizeof...(kTiles)>{portable_kernel<Config<Arithmetic, kTiles>>...}.at(
        tile);
  }(std::make_index_sequence<planning::kPortableTiles.size()>());
}

KernelFunction kernel_for(const core::GemmProblem& problem, int tile) {
  switch (planning::portable_arithmetic(problem.a.elements.type, problem.w.elements.type)) {
    case planning::PortableArithmetic::f16: return kernel_for<HalfArithmetic<DType::f16>>(tile);
    case planning::PortableArithmetic::bf16: return kernel_for<HalfArithmetic<DType::bf16>>(tile);
    default: return kernel_for<Tf32Arithmetic>(tile);
  }
}

}  // namespace

void launch(const core::GemmProblem& problem, const planning::PortableLaunch& plan,
            const planning::DeviceModel& device, const Context& context) {
  const planning::PortableTile& tile = planning::kPortableTiles.at(plan.tile);
  const auto layout = planning::PortableLayout::of(tile, problem.a.format, problem.w.format);
  const Parameters parameters{
      .a = Side::of(problem.a, layout.tokens),
      .w = Side::of(problem.w, layout.weights),
      .scales_along_k = problem.a.format.block_k != 0 || problem.w.format.block_k != 0,
      .work = Work(problem.batch, problem.m, problem.n, problem.k, tile, plan.split),
      .out = plan.split > 1 ? core::Output{partial_sums(problem, context), {}, false} : problem.out};
  const LaunchShape shape{.grid = striding_grid(parameters.work.count(), device),
                          .block = dim3(tile.threads()),
                          .shared_bytes = static_cast<size_t>(layout.shared_bytes),
                          .dependent = true};
  launch_kernel(kernel_for(problem, plan.tile), shape, context.stream, parameters);
}

}  // namespace lowmm::cuda::portable
