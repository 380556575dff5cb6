// Launches one of the portable kernels.
#include <cstddef>

#include "cuda/portable/kernels.hpp"
#include "cuda/portable/portable.hpp"
#include "cuda/runtime/launch.hpp"
#include "plan/portable_layout.hpp"
#include "plan/traits.hpp"

namespace lowmm::cuda::portable {
namespace {

void launch_tile(const core::GemmProblem& problem, int tile_index, const Work& work, const RowGroups& groups,
                 const core::Output& out, dim3 grid, const Context& context) {
  const planning::PortableTile& tile = planning::kPortableTiles.at(tile_index);
  const planning::GemmTraits traits = planning::traits_of(problem);
  const LaunchShape shape{
      .grid = grid,
      .block = dim3(tile.threads()),
      .shared_bytes = static_cast<size_t>(planning::PortableLayout::of(tile, traits).shared_bytes),
      .dependent = true};
  const KernelFunction kernel = tile.atoms
                                    ? atom_kernel(problem.a.format.element, problem.w.format, tile_index)
                                    : panel_kernel(planning::portable_arithmetic(traits), tile_index);
  launch_kernel(kernel, shape, context.stream,
                Parameters{operands_of(problem, traits, tile), work, out, groups});
}

}  // namespace

Operands operands_of(const core::GemmProblem& problem, const planning::GemmTraits& traits,
                     const planning::PortableTile& tile) {
  const auto layout = planning::PortableLayout::of(tile, traits);
  return {.a = OperandPanel::of(problem.a, layout.tokens),
          .w = OperandPanel::of(problem.w, layout.weights),
          .promotion_mask = planning::promotion_period(traits) - 1,
          .atoms = tile.atoms ? problem.w.atom_layout() : core::AtomLayout{}};
}

void launch(const core::GemmProblem& problem, const planning::PortableLaunch& plan,
            const planning::DeviceModel& device, const Context& context) {
  const Work work(problem.batch, problem.m, problem.n, problem.k, planning::kPortableTiles.at(plan.tile),
                  plan.split_k);
  const core::Output out =
      plan.split_k > 1 ? core::Output{partial_sums(problem, context), {}, false} : problem.out;
  launch_tile(problem, plan.tile, work, {}, out, striding_grid(work.count(), device), context);
}

void launch(const core::GroupedProblem& problem, const core::GroupTable& table,
            const planning::PortableLaunch& plan, const Context& context) {
  const planning::PortableTile& tile = planning::kPortableTiles.at(plan.tile);
  const RowGroups groups(problem, table, tile);
  launch_tile(problem.gemm, plan.tile, Work(0, 0, 0, 0, tile, 1), groups, problem.gemm.out,
              dim3(plan.group_ctas), context);
}

}  // namespace lowmm::cuda::portable
