// Runs a schedule's launches in order.
#include <variant>

#include "cuda/convert/convert.hpp"
#include "cuda/cuda.hpp"
#include "cuda/hopper/hopper.hpp"
#include "cuda/naive.hpp"
#include "cuda/portable/portable.hpp"
#include "cuda/runtime/device.hpp"
#include "lowmm/error.hpp"

namespace lowmm::cuda {
namespace {

struct Launcher {
  const core::GemmProblem& problem;
  const planning::DeviceModel& device;
  const Context& context;
  core::GemmProblem converted = problem;  // by the latest conversion

  void operator()(const planning::CpuLaunch& /*plan*/) const {
    throw Error(Error::value, "plan", "it was made for the CPU, and the operands are on a GPU");
  }
  void operator()(const planning::NaiveLaunch& /*plan*/) const { launch_naive(problem, device, context); }
  void operator()(const planning::PortableLaunch& plan) const {
    portable::launch(problem, plan, device, context);
  }
  void operator()(const planning::ReduceLaunch& plan) const {
    portable::launch(problem, plan, device, context);
  }
  void operator()(const planning::HopperLaunch& plan) const {
    hopper::launch(plan.converted ? converted : problem, plan, context);
  }
  void operator()(const planning::ConvertLaunch& plan) {
    converted = convert(problem, plan, device, context);
  }
};

}  // namespace

void gemm(const core::GemmProblem& problem, const planning::Schedule& schedule, const Context& context) {
  const DeviceGuard guard(problem.device.index);
  Launcher launcher{problem, schedule.device, context};
  for (const planning::Launch& launch : schedule.launches) std::visit(launcher, launch);
}

}  // namespace lowmm::cuda
