#include "lowmm/conv.hpp"

#include <algorithm>
#include <variant>

#include "api/call.hpp"
#include "api/conv_check.hpp"
#include "api/schedule_cache.hpp"
#include "cpu/conv.hpp"
#include "cuda/conv/conv.hpp"
#include "plan/conv_planner.hpp"
#include "reference/conv.hpp"

namespace lowmm {
namespace {

using planning::ConvSchedule;

// All that planning depends on.
struct Request {
  planning::ConvTraits traits;
  planning::DeviceModel device;
};

Request request_for(const Conv3d& problem, const Context& context) {
  const api::CheckedConv checked(problem);
  return {planning::traits_of(checked.problem()), api::device_model(checked.first_argument(), context)};
}

const ConvSchedule& cached_schedule(const Request& request) {
  return api::cached_schedule(request.traits, request.device);
}

const ConvSchedule& fitting_schedule(const Conv3dPlan& plan, const Request& request) {
  const ConvSchedule& schedule = plan.schedule();
  api::require_planned_for(request.device, schedule);
  if (schedule.traits != request.traits) {
    api::fail(Error::value, {"plan"}, "\"{}\" was made for {}", schedule.text,
              schedule.traits.shape != request.traits.shape ? "other sizes, strides, dilation or padding"
                                                            : "other formats, layouts, alignment or options");
  }
  return schedule;
}

}  // namespace

Dims ndhwc_strides(const Dims& shape) {
  api::require_volume_shape({.shape = shape}, {"shape"});
  Dims strides{0, 1, 0, 0, 0};
  int64_t step = std::max<int64_t>(shape[1], 1);
  for (const size_t axis : {4, 3, 2, 0}) {
    strides[axis] = step;
    step *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

Dims conv3d_output_shape(const Conv3d& problem) { return api::output_dims(api::check_conv_shape(problem)); }

size_t Conv3dPlan::workspace_bytes() const { return api::with_alignment_slack(schedule_->workspace_bytes); }

std::string Conv3dPlan::describe() const { return schedule_->text; }

Conv3dPlan conv3d_plan(const Conv3d& problem, std::string_view force, const Context& context) {
  const Request request = request_for(problem, context);
  return Conv3dPlan(std::make_shared<ConvSchedule>(planning::choose(request.traits, request.device, force)));
}

std::vector<Conv3dPlan> conv3d_plans(const Conv3d& problem, const Context& context) {
  const Request request = request_for(problem, context);
  std::vector<Conv3dPlan> result;
  for (ConvSchedule& schedule : planning::candidates(request.traits, request.device)) {
    result.emplace_back(std::make_shared<ConvSchedule>(std::move(schedule)));
  }
  return result;
}

size_t conv3d_workspace_bytes(const Conv3d& problem, const Context& context) {
  return api::with_alignment_slack(cached_schedule(request_for(problem, context)).workspace_bytes);
}

void conv3d(const Conv3d& problem, const Context& context, const Conv3dPlan* plan) {
  const api::CheckedConv checked(problem);
  checked.check_memory(context);
  const core::ConvProblem valid = checked.problem();
  const Request request{planning::traits_of(valid), api::device_model(checked.first_argument(), context)};
  if (checked.empty()) return;

  const ConvSchedule& schedule =
      plan != nullptr ? fitting_schedule(*plan, request) : cached_schedule(request);
  const Context aligned = api::with_aligned_workspace(
      context, schedule.workspace_bytes,
      plan != nullptr ? "the plan's workspace_bytes()" : "conv3d_workspace_bytes()");
  if (valid.device.kind == Device::cuda) {
    cuda::conv3d(valid, schedule, aligned);
  } else if (std::holds_alternative<planning::ReferenceConvLaunch>(schedule.launches.back())) {
    reference::conv3d(valid, schedule.device.processors);
  } else {
    cpu::conv3d(valid, schedule, aligned.workspace.data());
  }
}

}  // namespace lowmm
