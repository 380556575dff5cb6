#include "lowmm/moe.hpp"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "api/call.hpp"
#include "api/grouped_call.hpp"
#include "api/moe_check.hpp"
#include "core/sizes.hpp"
#include "cpu/cpu.hpp"
#include "cpu/grouped.hpp"
#include "cuda/cuda.hpp"
#include "cuda/grouped.hpp"
#include "plan/grouped_planner.hpp"
#include "plan/moe_steps.hpp"

namespace lowmm {
namespace {

using planning::GroupedSchedule;
using planning::GroupedTraits;

// All that planning depends on.
struct Request {
  planning::DeviceModel device;
  GroupedTraits gate_up;
  GroupedTraits down;
  size_t rows_bytes;
  size_t quantizer_bytes;

  // The steps use the rest of the workspace in turn.
  size_t aligned_bytes(size_t gate_up_bytes, size_t down_bytes) const {
    return rows_bytes + std::max({quantizer_bytes, gate_up_bytes, down_bytes});
  }

  MoePlan plan(GroupedSchedule first, GroupedSchedule second) const {
    const size_t bytes =
        api::with_alignment_slack(aligned_bytes(first.workspace_bytes, second.workspace_bytes));
    return {GroupedPlan(std::make_shared<GroupedSchedule>(std::move(first))),
            GroupedPlan(std::make_shared<GroupedSchedule>(std::move(second))), bytes};
  }
};

size_t quantizer_bytes(const std::optional<core::QuantizeProblem>& step) {
  if (!step || step->device.kind == Device::cpu) return 0;
  return cuda::quantize_workspace_bytes(step->out.format, 1, step->out.rows, step->out.k);
}

Request request_for(const api::CheckedMoe& checked, const Context& context) {
  const planning::DeviceModel device = api::device_model(checked.first_argument(), context);
  const planning::MoeSteps steps = planning::steps_of(checked.problem(), nullptr);
  if (steps.bytes == core::kTooLarge)
    api::fail(Error::value, {"x"}, "is so large that the byte count of its rows in the workspace overflows");
  return {device, planning::traits_of(steps.gate_up, steps.expected_size),
          planning::traits_of(steps.down, steps.expected_size), static_cast<size_t>(steps.bytes),
          std::max(quantizer_bytes(steps.quantize_tokens), quantizer_bytes(steps.quantize_rows))};
}

void run_on_cpu(const planning::MoeSteps& steps, const GroupedSchedule& gate_up,
                const GroupedSchedule& down) {
  const int threads = gate_up.device.processors;
  if (steps.quantize_tokens) cpu::quantize(*steps.quantize_tokens, threads);
  cpu::gather(steps.gather, threads);
  api::run(steps.gate_up, gate_up, {});
  cpu::swiglu(steps.swiglu, threads);
  if (steps.quantize_rows) cpu::quantize(*steps.quantize_rows, threads);
  api::run(steps.down, down, {});
  cpu::combine(steps.combine, threads);
}

void run_on_gpu(const planning::MoeSteps& steps, const GroupedSchedule& gate_up, const GroupedSchedule& down,
                const Context& context) {
  const Device device = steps.down.gemm.device;
  if (steps.quantize_tokens) cuda::quantize(*steps.quantize_tokens, context);
  cuda::gather(steps.gather, device, context);
  api::run(steps.gate_up, gate_up, context);
  cuda::swiglu(steps.swiglu, device, context);
  if (steps.quantize_rows) cuda::quantize(*steps.quantize_rows, context);
  api::run(steps.down, down, context);
  cuda::combine(steps.combine, device, context);
}

}  // namespace

MoePlan moe_plan(const Moe& problem, std::string_view force, const Context& context) {
  const Request request = request_for(api::CheckedMoe(problem), context);
  const size_t bar = force.find('|');
  const std::string_view second = bar == std::string_view::npos ? force : force.substr(bar + 1);
  return request.plan(planning::choose(request.gate_up, request.device, force.substr(0, bar)),
                      planning::choose(request.down, request.device, second));
}

std::vector<MoePlan> moe_plans(const Moe& problem, const Context& context) {
  const Request request = request_for(api::CheckedMoe(problem), context);
  const std::vector<GroupedSchedule> gate_up = planning::candidates(request.gate_up, request.device);
  const std::vector<GroupedSchedule> down = planning::candidates(request.down, request.device);
  std::vector<MoePlan> result;
  result.reserve(gate_up.size() + down.size());
  for (const GroupedSchedule& first : gate_up) result.push_back(request.plan(first, down.front()));
  for (const GroupedSchedule& second : std::span(down).subspan(1))
    result.push_back(request.plan(gate_up.front(), second));
  return result;
}

size_t moe_workspace_bytes(const Moe& largest) {
  const Request request = request_for(api::CheckedMoe(largest), {});
  return api::with_alignment_slack(
      request.aligned_bytes(planning::workspace_bound(request.gate_up, request.device),
                            planning::workspace_bound(request.down, request.device)));
}

void moe(const Moe& problem, const Context& context, const MoePlan* plan) {
  const api::CheckedMoe checked(problem);
  checked.check_memory(context);
  const Request request = request_for(checked, context);
  if (checked.empty()) return;

  // A copy, since the next look-up may take its place in the cache.
  const GroupedSchedule gate_up =
      api::schedule_for(request.gate_up, request.device, plan != nullptr ? &plan->gate_up() : nullptr);
  const GroupedSchedule& down =
      api::schedule_for(request.down, request.device, plan != nullptr ? &plan->down() : nullptr);
  Context aligned = api::with_aligned_workspace(
      context, request.aligned_bytes(gate_up.workspace_bytes, down.workspace_bytes), "moe_workspace_bytes()");
  const planning::MoeSteps steps = planning::steps_of(checked.problem(), aligned.workspace.data());
  aligned.workspace = aligned.workspace.subspan(request.rows_bytes);
  if (request.device.kind == Device::cpu) {
    run_on_cpu(steps, gate_up, down);
  } else {
    run_on_gpu(steps, gate_up, down, aligned);
  }
}

}  // namespace lowmm
