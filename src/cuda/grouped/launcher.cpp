// Runs a grouped schedule's launches in order.
#include <variant>

#include "cuda/convert/convert.hpp"
#include "cuda/grouped.hpp"
#include "cuda/grouped/group_table.hpp"
#include "cuda/hopper/hopper.hpp"
#include "cuda/naive.hpp"
#include "cuda/portable/grouped.hpp"
#include "cuda/runtime/device.hpp"
#include "lowmm/error.hpp"

namespace lowmm::cuda {
namespace {

struct Launcher {
  core::GroupedProblem problem;  // whose tokens a conversion replaces
  const planning::GroupedSchedule& schedule;
  const Context& context;

  void operator()(const planning::CpuGroupsLaunch& /*plan*/) const {
    throw Error(Error::value, "plan", "it was made for the CPU, and the operands are on a GPU");
  }
  void operator()(const planning::GroupTableLaunch& plan) const {
    launch_group_table(problem.groups, plan.tile_rows, context);
  }
  void operator()(const planning::NaiveLaunch& /*plan*/) const {
    launch_naive(problem, group_table(problem.groups, context), schedule.device, context);
  }
  void operator()(const planning::ConvertLaunch& plan) {
    Context rest = context;
    rest.workspace = context.workspace.subspan(planning::group_table_bytes(schedule.traits));
    problem.gemm = convert(problem.gemm, plan, schedule.device, rest);
  }
  void operator()(const planning::HopperLaunch& plan) const {
    const bool ids = problem.groups.kind == Groups::ids;
    hopper::launch(problem, ids ? group_table(problem.groups, context).entries : nullptr, plan, context);
  }
  void operator()(const planning::PortableRowsLaunch& plan) const {
    portable::launch(problem, plan, context);
  }
  void operator()(const planning::PortableListLaunch& plan) const {
    portable::launch({&problem.gemm, 1}, group_table(problem.groups, context), plan, schedule, context);
  }
};

}  // namespace

void grouped_gemm(const core::GroupedProblem& problem, const planning::GroupedSchedule& schedule,
                  const Context& context) {
  const DeviceGuard guard(problem.gemm.device.index);
  Launcher launcher{problem, schedule, context};
  for (const planning::GroupedLaunch& launch : schedule.launches) std::visit(launcher, launch);
}

void grouped_gemm(std::span<const core::GemmProblem> list, const planning::GroupedSchedule& schedule,
                  const Context& context) {
  const DeviceGuard guard(list.front().device.index);
  portable::launch(list, {}, std::get<planning::PortableListLaunch>(schedule.launches.front()), schedule,
                   context);
}

}  // namespace lowmm::cuda
