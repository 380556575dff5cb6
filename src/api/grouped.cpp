#include "lowmm/grouped.hpp"

#include <utility>

#include "api/grouped_check.hpp"
#include "api/planned_call.hpp"

namespace lowmm {
namespace api {
namespace {

constexpr std::string_view kSizer = "grouped_workspace_bytes()";

// Swaps the last two dimensions, if the view has two.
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
              "is {}, whose scales follow its last dimension; quantize the transposed values instead",
              format.name());
  }
  Operand result = operand;
  result.data = api::swapped(operand.data, {"operand"});
  result.scales = api::swapped(operand.scales, {"operand", ".scales"});
  return result;
}

Plan grouped_plan(const GroupedGemm& problem, std::string_view force, const Context& context) {
  return api::best_plan(api::request_for(api::CheckedGrouped(problem), context), force);
}

std::vector<Plan> grouped_plans(const GroupedGemm& problem, const Context& context) {
  return api::all_plans(api::request_for(api::CheckedGrouped(problem), context));
}

size_t grouped_workspace_bytes(const GroupedGemm& largest) {
  return api::workspace_bound(api::CheckedGrouped(largest));
}

void grouped_gemm(const GroupedGemm& problem, const Context& context, const Plan* plan) {
  api::call(api::CheckedGrouped(problem), context, plan, api::kSizer);
}

Plan grouped_plan(std::span<const Gemm> problems, std::string_view force, const Context& context) {
  return api::best_plan(api::request_for(api::CheckedList(problems), context), force);
}

std::vector<Plan> grouped_plans(std::span<const Gemm> problems, const Context& context) {
  return api::all_plans(api::request_for(api::CheckedList(problems), context));
}

size_t grouped_workspace_bytes(std::span<const Gemm> largest) {
  return largest.empty() ? 0 : api::workspace_bound(api::CheckedList(largest));
}

void grouped_gemm(std::span<const Gemm> problems, const Context& context, const Plan* plan) {
  if (!problems.empty()) api::call(api::CheckedList(problems), context, plan, api::kSizer);
}

}  // namespace lowmm
