#include "lowmm/routing.hpp"

#include "api/grouped_check.hpp"
#include "api/routing_check.hpp"
#include "api/stream_order.hpp"
#include "core/sizes.hpp"
#include "launch/launcher.hpp"

namespace lowmm {

void route(const View& logits, const Routing& routing, const MutableView& topk_ids,
           const MutableView& topk_weights, const Context& context) {
  const api::CheckedRouting checked = api::check_routing(logits, routing);
  api::require_index_type(topk_ids, {"topk_ids"});
  if (const Dims expected{checked.rule.tokens, routing.top_k}; topk_ids.shape != expected) {
    api::fail(Error::value, {"topk_ids"}, "has the shape {}, but must be [T, top k], which is {}",
              core::text(topk_ids.shape), core::text(expected));
  }
  const api::Argument ids = api::check_view(topk_ids, {"topk_ids"});
  api::require_same_shape(topk_weights, {"topk_weights"}, topk_ids, ids.name);
  const api::Argument weights = api::check_float_matrix(topk_weights, {"topk_weights"});
  api::require_one_device({&checked.logits, &checked.bias, &ids, &weights});
  api::check_memory({&checked.logits, &checked.bias}, {&ids, &weights}, context);
  const planning::DeviceModel device = api::device_model(checked.logits, context);
  if (ids.bytes == 0) return;
  launch::run(core::RouteProblem{checked.rule, ids.array<void>(), weights.array<void>()}, device, ids.device,
              context);
  api::StreamOrder(ids.device, context).record(api::Arguments{&ids, &weights});
}

}  // namespace lowmm
