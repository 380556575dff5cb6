// Launches one of the portable kernels.
#include <cstddef>

#include "cuda/portable/kernels.hpp"
#include "cuda/portable/portable.hpp"
#include "cuda/runtime/launch.hpp"
#include "plan/portable_layout.hpp"
#include "plan/traits.hpp"

namespace lowmm::cuda::portable {

void launch(const core::GemmProblem& problem, const planning::PortableLaunch& plan,
            const planning::DeviceModel& device, const Context& context) {
  const planning::PortableTile& tile = planning::kPortableTiles.at(plan.tile);
  const planning::GemmTraits traits = planning::traits_of(problem);
  const auto layout = planning::PortableLayout::of(tile, traits);
  const Parameters parameters{
      .operands = {.a = Side::of(problem.a, layout.tokens),
                   .w = Side::of(problem.w, layout.weights),
                   .promotion_mask = planning::promotion_period(traits) - 1,
                   .atoms = tile.atoms ? problem.w.atom_layout() : core::AtomLayout{}},
      .work = Work(problem.batch, problem.m, problem.n, problem.k, tile, plan.split),
      .out = plan.split > 1 ? core::Output{partial_sums(problem, context), {}, false} : problem.out};
  const LaunchShape shape{.grid = striding_grid(parameters.work.count(), device),
                          .block = dim3(tile.threads()),
                          .shared_bytes = static_cast<size_t>(layout.shared_bytes),
                          .dependent = true};
  const KernelFunction kernel = tile.atoms
                                    ? atom_kernel(problem.a.format.element, problem.w.format, plan.tile)
                                    : panel_kernel(planning::portable_arithmetic(traits), plan.tile);
  launch_kernel(kernel, shape, context.stream, parameters);
}

}  // namespace lowmm::cuda::portable
