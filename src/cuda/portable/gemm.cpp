// Launches one of the portable kernels.
#include <cstddef>

#include "cuda/alignment.hpp"
#include "cuda/portable/kernels.hpp"
#include "cuda/portable/portable.hpp"
#include "cuda/portable/typed_kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "plan/portable_layout.hpp"
#include "plan/portable_typed.hpp"
#include "plan/traits.hpp"

namespace lowmm::cuda::portable {
namespace {

void launch_tile(const core::GemmProblem& problem, const planning::PortableLaunch& plan, const Work& work,
                 const RowGroups& groups, const core::Output& out, dim3 grid, const Context& context) {
  const planning::PortableTile& tile = planning::tile_of(plan);
  LaunchShape shape{.grid = grid, .block = dim3(tile.threads()), .dependent = true};
  if (planning::is_typed(plan)) {
    const DType element = problem.a.format.element;
    const bool vector_stores =
        rows_aligned(out.values, 4 * core::element_bytes(out.values.type)) && !groups.redirects();
    shape.shared_bytes = planning::typed_shared_bytes(tile, element);
    return launch_kernel(typed_kernel_for(element, plan.tile - planning::kFirstTypedTile), shape,
                         context.stream,
                         TypedParameters{TypedOperand::of(problem.a), TypedOperand::of(problem.w), work, out,
                                         vector_stores, groups});
  }
  const planning::GemmTraits traits = planning::traits_of(problem);
  shape.shared_bytes = planning::PortableLayout::of(tile, traits).shared_bytes;
  const KernelFunction kernel = tile.atoms
                                    ? atom_kernel(problem.a.format.element, problem.w.format, plan.tile)
                                    : panel_kernel(planning::portable_arithmetic(traits), plan.tile);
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
  const Work work(problem.batch, problem.m, problem.n, problem.k, planning::tile_of(plan), plan.split_k);
  const core::Output out =
      plan.split_k > 1 ? core::Output{partial_sums(problem, context), {}, false} : problem.out;
  launch_tile(problem, plan, work, {}, out, striding_grid(work.count(), device), context);
}

void launch(const core::GroupedProblem& problem, const core::GroupTable& table,
            const planning::PortableLaunch& plan, const Context& context) {
  const planning::PortableTile& tile = planning::tile_of(plan);
  const RowGroups groups(problem, table, tile);
  launch_tile(problem.gemm, plan, Work(0, 0, 0, 0, tile, 1), groups, problem.gemm.out, dim3(plan.group_ctas),
              context);
}

}  // namespace lowmm::cuda::portable
