#include "api/routing_check.hpp"

#include <algorithm>
#include <cmath>

#include "api/grouped_check.hpp"
#include "core/moe_problem.hpp"
#include "core/sizes.hpp"

namespace lowmm::api {
namespace {

void check_groups(const Routing& routing, int64_t experts, bool has_bias) {
  if (routing.groups < 1 || routing.groups > kMaxRoutingGroups || experts % routing.groups != 0) {
    fail(Error::value, {"groups"}, "is {}, but must be from 1 to {} and divide the {} experts",
         routing.groups, kMaxRoutingGroups, experts);
  }
  if (routing.top_groups < 1 || routing.top_groups > routing.groups)
    fail(Error::value, {"top_groups"}, "is {}, but must be from 1 to {}", routing.top_groups, routing.groups);
  if (has_bias && routing.top_groups < routing.groups && experts == routing.groups)
    fail(Error::value, {"groups"}, "is {}, but under a bias a group needs two experts", routing.groups);
}

}  // namespace

Argument check_float_vector(const View& view, const Name& name, int64_t size, std::string_view dim) {
  if (!is_given(view, name)) return {};
  require_float_type(view, name);
  if (view.shape != Dims{size}) {
    fail(Error::value, name, "has the shape {}, but must be [{}], with {} = {}", core::text(view.shape), dim,
         dim, size);
  }
  return check_view(view, name);
}

CheckedRouting check_routing(const View& logits, const Routing& routing) {
  require_rank(logits, {"logits"}, 2, "[T, E]");
  const Argument scores = check_float_matrix(logits, {"logits"});
  const int64_t experts = scores.columns();
  if (experts == 0 || experts > kMaxExperts)
    fail(Error::value, scores.name, "has {} experts, but must have from 1 to {}", experts, kMaxExperts);
  const Argument bias = check_float_vector(routing.bias, {"routing", ".bias"}, experts, "E");
  check_groups(routing, experts, bias.type != DType::none);
  const int64_t eligible = experts / routing.groups * routing.top_groups;
  if (routing.top_k < 1 || routing.top_k > std::min<int64_t>(eligible, kMaxRoutedTopK)) {
    fail(Error::value, {"top_k"},
         "is {}, but must be from 1 to {}, and at most the {} experts in its top_groups", routing.top_k,
         kMaxRoutedTopK, eligible);
  }
  if (scores.rows() > core::kMaxChoices / routing.top_k)
    fail(Error::value, scores.name, "has {} rows, but T x top k may be at most {}", scores.rows(),
         core::kMaxChoices);
  if (routing.scoring > Routing::topk_softmax) {
    fail(Error::value, {"scoring"}, "is {}, but must be softmax, sigmoid or topk_softmax",
         static_cast<int>(routing.scoring));
  }
  if (!std::isfinite(routing.scale))
    fail(Error::value, {"scale"}, "is {}, but must be finite", routing.scale);
  return {scores,
          bias,
          {.logits = scores.array(),
           .bias = bias.array(),
           .tokens = static_cast<int>(scores.rows()),
           .experts = static_cast<int>(experts),
           .top_k = routing.top_k,
           .groups = routing.groups,
           .top_groups = routing.top_groups,
           .group_size = static_cast<int>(experts / routing.groups),
           .scoring = routing.scoring,
           .renormalize = routing.renormalize,
           .scale = routing.scale}};
}

}  // namespace lowmm::api
