// From a checked problem to its plans and its launches, for every operation that has plans.
//
// A `Checked` has traits(), problem(), first_argument(), check_memory() and empty(). It lists its outputs(),
// and as constants() the inputs that a kernel could read early.
#pragma once

#include <string_view>
#include <vector>

#include "api/call.hpp"
#include "api/stream_order.hpp"
#include "launch/launcher.hpp"
#include "lowmm/plan.hpp"
#include "plan/planner.hpp"

namespace lowmm::api {

template <class Checked>
planning::Request request_for(const Checked& checked, const Context& context) {
  const planning::DeviceModel device = device_model(checked.first_argument(), context);
  return {checked.traits(), device};
}

Plan best_plan(const planning::Request& request, std::string_view force = {});
std::vector<Plan> all_plans(const planning::Request& request);

template <class Checked>
size_t workspace_bound(const Checked& checked) {
  const planning::DeviceModel device = device_model(checked.first_argument(), {});
  return with_alignment_slack(planning::workspace_bound(checked.traits(), device));
}

// The caller's plan, if it was made for this request. Without one, the planner's.
Plan plan_to_run(const planning::Request& request, const Context& context, const Plan* given);

// `sizer` names the function that gives a workspace's size.
template <class Checked>
void call(const Checked& checked, const Context& context, const Plan* given, std::string_view sizer) {
  checked.check_memory(context);
  const planning::Request request = request_for(checked, context);
  if (checked.empty()) return;
  const Plan plan = plan_to_run(request, context, given);
  const planning::Schedule& schedule = plan.planned().schedule;
  const Context aligned = with_aligned_workspace(context, schedule.workspace_bytes(), sizer);
  const Device device = checked.first_argument().device;
  const StreamOrder order(device, context);
  launch::Problem problem = checked.problem();
  if (order.may_be_writing(checked.constants())) launch::drop_constants(problem);
  launch::run(problem, schedule, request.device, device, aligned);
  order.record(checked.outputs());
}

}  // namespace lowmm::api
