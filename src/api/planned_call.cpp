#include "api/planned_call.hpp"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

namespace lowmm {

size_t Plan::workspace_bytes() const {
  return api::with_alignment_slack(planned_->schedule.workspace_bytes());
}

std::string Plan::describe() const { return planning::describe(planned_->schedule); }

namespace api {
namespace {

using planning::GemmTraits;
using planning::Request;

Plan plan_of(const Request& request, planning::Schedule schedule) {
  return Plan(std::make_shared<planning::Planned>(planning::Planned{request, std::move(schedule)}));
}

const GemmTraits* dense_gemm(const Request& request) {
  const auto* traits = std::get_if<GemmTraits>(&request.traits);
  return traits != nullptr && !traits->groups ? traits : nullptr;
}

std::string sizes_of(const GemmTraits& traits) {
  return fmt::format("{} = {}, M = {}, N = {}, K = {}", traits.groups ? 'G' : 'B', traits.batch, traits.m,
                     traits.n, traits.k);
}
std::string sizes_of(const planning::MoeTraits& traits) { return "experts of " + sizes_of(traits.gate_up); }
std::string sizes_of(const planning::LinearTraits& traits) { return "a layer of " + sizes_of(traits.whole); }
std::string sizes_of(const planning::ConvTraits& traits) {
  const core::ConvShape& shape = traits.shape;
  return fmt::format("{} windows of {} taps by {} channels, and {} filters", shape.rows(), shape.taps(),
                     shape.channels, shape.filters);
}
std::string sizes_of(const Request& request) {
  return std::visit([](const auto& traits) { return sizes_of(traits); }, request.traits);
}

void require_planned_for(const Request& request, const Plan& plan) {
  const Request& planned = plan.planned().request;
  if (planned.device != request.device) {
    fail(Error::value, {"plan"}, "\"{}\" was made for another device, or another cap on threads or SMs",
         plan.describe());
  }
  if (planned.traits == request.traits) return;
  const std::string given = sizes_of(request);
  fail(Error::value, {"plan"}, "\"{}\" was made for {}, but this problem has {}", plan.describe(),
       sizes_of(planned),
       sizes_of(planned) != given ? given : "other formats, strides, alignment or options");
}

// A dense GEMM's plan also serves operands that differ in the type of their scales, or in being shared
// through the batch. False if its launches were sized for what differs.
bool check_plan(Request request, const Plan& plan) {
  const GemmTraits* planned = dense_gemm(plan.planned().request);
  bool serves = true;
  if (planned != nullptr && dense_gemm(request) != nullptr) {
    const planning::Schedule& schedule = plan.planned().schedule;
    auto& given = std::get<GemmTraits>(request.traits);
    const auto has = [&]<class... Kinds>(Kinds... /*kinds*/) { return (schedule.find<Kinds>() || ...); };
    for (const auto operand : {&GemmTraits::a, &GemmTraits::w}) {
      const planning::OperandTraits& before = planned->*operand;
      planning::OperandTraits& now = given.*operand;
      if (std::exchange(now.shared, before.shared) != before.shared)
        serves &= !has(planning::ConvertLaunch{}, planning::RewriteLaunch{});
      if (std::exchange(now.atom_bytes, before.atom_bytes) != before.atom_bytes)
        serves &= !has(planning::HopperLaunch{}, planning::SkinnyLaunch{});
      if (std::exchange(now.repacked_atom_bytes, before.repacked_atom_bytes) != before.repacked_atom_bytes)
        serves &= !has(planning::RewriteLaunch{});
    }
  }
  require_planned_for(request, plan);
  return serves;
}

}  // namespace

Plan best_plan(const Request& request, std::string_view force) {
  return force.empty() ? Plan(planning::cached_choice(request))
                       : plan_of(request, planning::choose(request, force));
}

std::vector<Plan> all_plans(const Request& request) {
  std::vector<Plan> plans;
  for (planning::Schedule& schedule : planning::candidates(request))
    plans.push_back(plan_of(request, std::move(schedule)));
  return plans;
}

Plan plan_to_run(const Request& request, const Context& context, const Plan* given) {
  if (given != nullptr && check_plan(request, *given)) return *given;
  Plan best = best_plan(request);
  const size_t size = context.workspace.size();
  const auto* gemm = std::get_if<GemmTraits>(&request.traits);
  if (best.workspace_bytes() <= size || gemm == nullptr) return best;
  // Operand conversion is optional. But a workspace too small for the portable back end is refused, so that a
  // forgotten workspace never makes a call slow.
  Request smaller = request;
  smaller.room = size - std::min(size, planning::kWorkspaceAlignment - 1);
  return std::cmp_less(smaller.room, planning::portable_workspace_bound(*gemm)) ? best : best_plan(smaller);
}

}  // namespace api
}  // namespace lowmm
