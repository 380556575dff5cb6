#include "lowmm/linear.hpp"

#include "api/linear_check.hpp"
#include "api/planned_call.hpp"

namespace lowmm {

Plan linear_plan(const Linear& problem, std::string_view force, const Context& context) {
  return api::best_plan(api::request_for(api::CheckedLinear(problem), context), force);
}

std::vector<Plan> linear_plans(const Linear& problem, const Context& context) {
  return api::all_plans(api::request_for(api::CheckedLinear(problem), context));
}

size_t linear_workspace_bytes(const Linear& largest) {
  return api::workspace_bound(api::CheckedLinear(largest));
}

void linear(const Linear& problem, const Context& context, const Plan* plan) {
  api::call(api::CheckedLinear(problem), context, plan, "linear_workspace_bytes()");
}

}  // namespace lowmm
