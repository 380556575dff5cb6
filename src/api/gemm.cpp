#include "lowmm/gemm.hpp"

#include <array>
#include <variant>

#include "api/call.hpp"
#include "api/gemm_check.hpp"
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

// Ranking every plan takes longer than a decode-sized product, and a model repeats a few shapes.
const Schedule& cached_schedule(const Request& request) {
  thread_local struct {
    std::array<Schedule, 64> entries;  // an unused one has m = 0, which no request has
    size_t oldest = 0;
  } cache;
  for (const Schedule& entry : cache.entries) {
    if (entry.traits == request.traits && entry.device == request.device) return entry;
  }
  Schedule& entry = cache.entries[cache.oldest];
  entry = planning::choose(request.traits, request.device);
  cache.oldest = (cache.oldest + 1) % cache.entries.size();
  return entry;
}

std::string sizes_of(const GemmTraits& traits) {
  return fmt::format("B = {}, M = {}, N = {}, K = {}", traits.batch, traits.m, traits.n, traits.k);
}

const Schedule& fitting_schedule(const Plan& plan, const Request& request) {
  const Schedule& schedule = plan.schedule();
  if (schedule.device != request.device) {
    api::fail(Error::value, {"plan"}, "\"{}\" was made for another device, or another cap on threads or SMs",
              schedule.text);
  }
  if (schedule.traits != request.traits) {
    const std::string planned = sizes_of(schedule.traits);
    const std::string given = sizes_of(request.traits);
    api::fail(Error::value, {"plan"}, "\"{}\" was made for {}, but this problem has {}", schedule.text,
              planned, planned != given ? given : "other formats, strides, alignment or options");
  }
  return schedule;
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

  const Schedule& schedule = plan != nullptr ? fitting_schedule(*plan, request) : cached_schedule(request);
  const Context aligned = api::with_aligned_workspace(context, schedule.workspace_bytes, "workspace_bytes()");
  if (valid.device.kind == Device::cpu) {
    run_on_cpu(valid, schedule);
  } else {
    cuda::gemm(valid, schedule, aligned);
  }
}

}  // namespace lowmm
