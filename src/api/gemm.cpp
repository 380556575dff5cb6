#include "lowmm/gemm.hpp"

#include <algorithm>
#include <variant>

#include "api/call.hpp"
#include "api/gemm_check.hpp"
#include "api/schedule_cache.hpp"
#include "cpu/cpu.hpp"
#include "cuda/cuda.hpp"
#include "plan/planner.hpp"
#include "reference/reference.hpp"

namespace lowmm {
namespace {

using planning::DeviceModel;
using planning::GemmTraits;
using planning::Schedule;

// All that planning depends on.
struct Request {
  GemmTraits traits;
  DeviceModel device;
};

Request request_for(const Gemm& problem, const Context& context) {
  const api::CheckedGemm checked(problem);
  return {planning::traits_of(checked.problem()), api::device_model(checked.first_argument(), context)};
}

std::string sizes_of(const GemmTraits& traits) {
  return fmt::format("B = {}, M = {}, N = {}, K = {}", traits.batch, traits.m, traits.n, traits.k);
}

// A conversion is never a must: a workspace that is too small for it gets the best schedule that fits.
const Schedule& default_schedule(Request request, const Context& context) {
  const Schedule& best = api::cached_schedule(request.traits, request.device);
  const size_t size = context.workspace.size();
  if (api::with_alignment_slack(best.workspace_bytes) <= size) return best;
  request.traits.room = size - std::min(size, planning::kWorkspaceAlignment - 1);
  return api::cached_schedule(request.traits, request.device);
}

// Whether its launches were sized for traits that `given` lacks.
bool is_outgrown(const Schedule& schedule, const GemmTraits& given) {
  const GemmTraits& planned = schedule.traits;
  return std::ranges::any_of(schedule.launches, [&](const planning::Launch& launch) {
    if (std::holds_alternative<planning::ConvertLaunch>(launch))
      return planned.a.shared != given.a.shared || planned.w.shared != given.w.shared;
    return std::holds_alternative<planning::HopperLaunch>(launch) &&
           planned.w.atom_bytes != given.w.atom_bytes;
  });
}

// A plan also serves operands that differ in the type of their scales, or in being shared through the batch.
const Schedule& schedule_of(const Plan& plan, const Request& request, const Context& context) {
  const GemmTraits& planned = plan.schedule().traits;
  GemmTraits promised = request.traits;
  promised.a.shared = planned.a.shared;
  promised.w.shared = planned.w.shared;
  promised.w.atom_bytes = planned.w.atom_bytes;
  const Schedule& schedule = api::fitting_schedule(plan, promised, request.device, sizes_of);
  return is_outgrown(schedule, request.traits) ? default_schedule(request, context) : schedule;
}

void run_on_cpu(const core::GemmProblem& problem, const Schedule& schedule) {
  const int threads = schedule.device.processors;
  for (const planning::Launch& launch : schedule.launches) {
    switch (std::get<planning::CpuLaunch>(launch).kind) {
      case planning::CpuLaunch::blocked: cpu::gemm_blocked(problem, threads); break;
      case planning::CpuLaunch::dot: cpu::gemm_dot(problem, threads); break;
      case planning::CpuLaunch::reference: reference::gemm(problem, threads); break;
    }
  }
}

}  // namespace

size_t Plan::workspace_bytes() const { return api::with_alignment_slack(schedule_->workspace_bytes); }

std::string Plan::describe() const { return schedule_->text; }

Plan plan(const Gemm& problem, std::string_view force, const Context& context) {
  const Request request = request_for(problem, context);
  return Plan(std::make_shared<Schedule>(planning::choose(request.traits, request.device, force)));
}

std::vector<Plan> plans(const Gemm& problem, const Context& context) {
  const Request request = request_for(problem, context);
  std::vector<Plan> result;
  for (Schedule& schedule : planning::candidates(request.traits, request.device)) {
    result.emplace_back(std::make_shared<Schedule>(std::move(schedule)));
  }
  return result;
}

size_t workspace_bytes(const Gemm& largest) {
  const Request request = request_for(largest, {});
  return api::with_alignment_slack(planning::workspace_bound(request.traits, request.device));
}

void gemm(const Gemm& problem, const Context& context, const Plan* plan) {
  const api::CheckedGemm checked(problem);
  checked.check_memory(context);
  const core::GemmProblem valid = checked.problem();
  const Request request{planning::traits_of(valid), api::device_model(checked.first_argument(), context)};
  if (checked.empty()) return;

  const Schedule& schedule =
      plan != nullptr ? schedule_of(*plan, request, context) : default_schedule(request, context);
  const Context aligned = api::with_aligned_workspace(context, schedule.workspace_bytes, "workspace_bytes()");
  if (valid.device.kind == Device::cpu) {
    run_on_cpu(valid, schedule);
  } else {
    cuda::gemm(valid, schedule, aligned);
  }
}

}  // namespace lowmm
