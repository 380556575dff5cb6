#include "lowmm/gemm.hpp"

#include "api/gemm_check.hpp"
#include "api/planned_call.hpp"

namespace lowmm {

Plan plan(const Gemm& problem, std::string_view force, const Context& context) {
  return api::best_plan(api::request_for(api::CheckedGemm(problem), context), force);
}

std::vector<Plan> plans(const Gemm& problem, const Context& context) {
  return api::all_plans(api::request_for(api::CheckedGemm(problem), context));
}

size_t workspace_bytes(const Gemm& largest) { return api::workspace_bound(api::CheckedGemm(largest)); }

void gemm(const Gemm& problem, const Context& context, const Plan* plan) {
  api::call(api::CheckedGemm(problem), context, plan, "workspace_bytes()");
}

}  // namespace lowmm
