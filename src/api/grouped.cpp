#include "lowmm/grouped.hpp"

#include <utility>
#include <variant>

#include "api/call.hpp"
#include "api/grouped_call.hpp"
#include "api/grouped_check.hpp"
#include "api/schedule_cache.hpp"
#include "core/sizes.hpp"
#include "cpu/grouped.hpp"
#include "cuda/grouped.hpp"
#include "plan/grouped_planner.hpp"
#include "reference/grouped.hpp"
#include "reference/reference.hpp"

namespace lowmm {

using planning::GroupedSchedule;

namespace api {

const GroupedSchedule& schedule_for(const planning::GroupedTraits& traits,
                                    const planning::DeviceModel& device, const GroupedPlan* plan) {
  if (plan == nullptr) return cached_schedule(traits, device);
  return fitting_schedule(*plan, traits, device, [](const planning::GroupedTraits& of) {
    return fmt::format("G = {}, M = {}, N = {}, K = {}", of.num_groups(), of.gemm.m, of.gemm.n, of.gemm.k);
  });
}

void run(const core::GroupedProblem& problem, const GroupedSchedule& schedule, const Context& context) {
  if (schedule.device.kind == Device::cuda) {
    cuda::grouped_gemm(problem, schedule, context);
  } else if (const auto& launch = std::get<planning::CpuGroupsLaunch>(schedule.launches.front());
             launch.reference) {
    reference::grouped_gemm(problem, schedule.device.processors);
  } else {
    cpu::grouped_gemm(problem, launch.dot_rows, schedule.device.processors);
  }
}

namespace {

using api::run;

void run(std::span<const core::GemmProblem> list, const GroupedSchedule& schedule, const Context& context) {
  if (schedule.device.kind == Device::cuda) {
    cuda::grouped_gemm(list, schedule, context);
    return;
  }
  const auto& launch = std::get<planning::CpuGroupsLaunch>(schedule.launches.front());
  for (const core::GemmProblem& problem : list) {
    if (launch.reference) {
      reference::gemm(problem, schedule.device.processors);
    } else {
      cpu::gemm(problem, launch.dot_rows, schedule.device.processors);
    }
  }
}

// `Checked` is CheckedGrouped or CheckedList.

template <class Checked>
GroupedPlan best_plan(const Checked& checked, std::string_view force, const Context& context) {
  return GroupedPlan(std::make_shared<GroupedSchedule>(
      planning::choose(checked.traits(), device_model(checked.first_argument(), context), force)));
}

template <class Checked>
std::vector<GroupedPlan> all_plans(const Checked& checked, const Context& context) {
  std::vector<GroupedPlan> result;
  for (GroupedSchedule& schedule :
       planning::candidates(checked.traits(), device_model(checked.first_argument(), context))) {
    result.emplace_back(std::make_shared<GroupedSchedule>(std::move(schedule)));
  }
  return result;
}

template <class Checked>
size_t most_workspace(const Checked& checked) {
  return with_alignment_slack(
      planning::workspace_bound(checked.traits(), device_model(checked.first_argument(), {})));
}

template <class Checked>
void call(const Checked& checked, const Context& context, const GroupedPlan* plan) {
  checked.check_memory(context);
  const planning::DeviceModel device = device_model(checked.first_argument(), context);
  if (checked.empty()) return;
  const GroupedSchedule& schedule = schedule_for(checked.traits(), device, plan);
  run(checked.problem(), schedule,
      with_aligned_workspace(context, schedule.workspace_bytes, "grouped_workspace_bytes()"));
}

// A view of fewer than two sides stays as it is.
View swapped(View view, const Name& name) {
  const size_t rank = view.shape.size();
  if (rank < 2) return view;
  require_matrix_rank(view, name);
  const Argument checked = check_view(view, name);
  view.strides = Dims(std::span(checked.strides).last(rank));
  std::swap(view.shape[rank - 2], view.shape[rank - 1]);
  std::swap(view.strides[rank - 2], view.strides[rank - 1]);
  return view;
}

}  // namespace
}  // namespace api

Operand transposed(const Operand& operand) {
  const Format format = api::check_operand(operand, "operand").matrix.format;
  if (operand.packing != Packing::plain)
    api::fail(Error::value, {"operand"}, "is packed, but only plain operands can be transposed");
  if (format.block_rows != format.block_k) {
    api::fail(Error::type, {"operand"},
              "is {}, whose scales follow its last side; quantize the transposed values instead",
              format.name());
  }
  Operand result = operand;
  result.data = api::swapped(operand.data, {"operand"});
  result.scales = api::swapped(operand.scales, {"operand", ".scales"});
  return result;
}

size_t GroupedPlan::workspace_bytes() const { return api::with_alignment_slack(schedule_->workspace_bytes); }

std::string GroupedPlan::describe() const { return schedule_->text; }

GroupedPlan grouped_plan(const GroupedGemm& problem, std::string_view force, const Context& context) {
  return api::best_plan(api::CheckedGrouped(problem), force, context);
}

std::vector<GroupedPlan> grouped_plans(const GroupedGemm& problem, const Context& context) {
  return api::all_plans(api::CheckedGrouped(problem), context);
}

size_t grouped_workspace_bytes(const GroupedGemm& largest) {
  return api::most_workspace(api::CheckedGrouped(largest));
}

void grouped_gemm(const GroupedGemm& problem, const Context& context, const GroupedPlan* plan) {
  api::call(api::CheckedGrouped(problem), context, plan);
}

GroupedPlan grouped_plan(std::span<const Gemm> problems, std::string_view force, const Context& context) {
  return api::best_plan(api::CheckedList(problems), force, context);
}

std::vector<GroupedPlan> grouped_plans(std::span<const Gemm> problems, const Context& context) {
  return api::all_plans(api::CheckedList(problems), context);
}

size_t grouped_workspace_bytes(std::span<const Gemm> largest) {
  return largest.empty() ? 0 : api::most_workspace(api::CheckedList(largest));
}

void grouped_gemm(std::span<const Gemm> problems, const Context& context, const GroupedPlan* plan) {
  if (!problems.empty()) api::call(api::CheckedList(problems), context, plan);
}

}  // namespace lowmm
