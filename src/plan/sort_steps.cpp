#include "plan/sort_steps.hpp"

#include "core/window.hpp"
#include "plan/moe_steps.hpp"
#include "plan/pieces.hpp"

namespace lowmm::planning {
namespace {

// Results that are added to the output stay in FP32, so that they are rounded once.
DType result_type(const GemmTraits& traits) {
  return traits.tma_store && !traits.tma_accumulates ? traits.out_type : DType::f32;
}

SortSteps steps_of(const core::GroupedProblem& problem, DType results, std::byte* workspace) {
  const core::GemmProblem& gemm = problem.gemm;
  const core::GroupRule& groups = problem.groups;
  Pieces pieces(workspace);
  SortSteps steps{pieces.take<int>(gemm.m), pieces.take<int>(gemm.m), problem, {}, problem, 0};
  steps.in_place.groups.values = {steps.ids_in_place, 1};
  steps.in_place.groups.constant = false;

  // An expert layer's gather, with one choice for each token. Nothing uses the weights that it copies.
  core::GatherProblem& gather = steps.gather;
  gather.choices.ids = {steps.ids_to_sort, 1};
  gather.choices.token_stride = gather.choices.slot_stride = gather.choices.top_k = gather.choices.slots = 1;
  gather.choices.weights = {steps.ids_to_sort, DType::f32};
  gather.choices.tokens = groups.extent;
  gather.choices.experts = groups.count;
  gather.sizes = pieces.take<int>(groups.count + 1);
  gather.table = {pieces.take<int>(gemm.m), pieces.take<float>(gemm.m)};
  gather.x = gemm.a;
  gather.out = pieces.elements(row_format(gemm.a.format), gemm.m, gemm.k);
  // The room for scales and offsets does not depend on their types, which the planner does not know.
  const auto blocks = [&](const core::Array& given, bool moves) {
    core::MutableArray array = pieces.blocks(gather.out, moves ? DType::f32 : DType::none);
    if (moves) array.type = given.type;
    return array;
  };
  const bool moves_scales = gemm.a.format.block_rows != 0;
  gather.out.scales = blocks(gemm.a.scales, moves_scales);
  gather.out.offsets = blocks(gemm.a.offsets, gemm.a.format.offset);

  core::GemmProblem& sorted = steps.sorted.gemm;
  sorted.a = core::read_only(gather.out);
  if (!moves_scales) sorted.a.scales = gemm.a.scales;
  sorted.a.global_scale = gemm.a.global_scale;
  sorted.out = {pieces.elements({results}, gemm.m, gemm.n).elements, gemm.out.bias};
  steps.sorted.groups = {.count = groups.count, .extent = groups.extent, .values = {gather.sizes, 1}};
  steps.bytes = pieces.used();
  return steps;
}

}  // namespace

SortSteps sort_steps_of(const core::GroupedProblem& problem, std::byte* workspace) {
  return steps_of(problem, result_type(traits_of(problem.gemm)), workspace);
}

SortTraits sort_traits_of(const GemmTraits& traits) {
  core::GroupedProblem problem{};
  problem.gemm.m = traits.m;
  problem.gemm.n = traits.n;
  problem.gemm.k = traits.k;
  problem.gemm.a.format = traits.a.format;
  problem.groups.count = static_cast<int>(traits.batch);
  GemmTraits sorted = traits;
  sorted.a = {.format = row_format(traits.a.format), .aligned = true, .tma = true, .shared = true};
  sorted.out_type = result_type(traits);
  sorted.tma_store = sorted.out_type != DType::f32;
  sorted.tma_accumulates = false;
  sorted.groups = {.expected_size = traits.groups.value_or(GroupTraits{}).expected_size};
  return {sorted, steps_of(problem, sorted.out_type, nullptr).bytes};
}

}  // namespace lowmm::planning
