#include "lowmm/moe.hpp"

#include "api/moe_check.hpp"
#include "api/planned_call.hpp"

namespace lowmm {

Plan moe_plan(const Moe& problem, std::string_view force, const Context& context) {
  return api::best_plan(api::request_for(api::CheckedMoe(problem), context), force);
}

std::vector<Plan> moe_plans(const Moe& problem, const Context& context) {
  return api::all_plans(api::request_for(api::CheckedMoe(problem), context));
}

size_t moe_workspace_bytes(const Moe& largest) { return api::workspace_bound(api::CheckedMoe(largest)); }

void moe(const Moe& problem, const Context& context, const Plan* plan) {
  api::call(api::CheckedMoe(problem), context, plan, "moe_workspace_bytes()");
}

}  // namespace lowmm
