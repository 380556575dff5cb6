// Validates a caller's logits and Routing into a core::RoutingRule.
#pragma once

#include "api/call.hpp"
#include "core/routing_rule.hpp"

namespace lowmm::api {

struct CheckedRouting {
  Argument logits;
  Argument bias;
  core::RoutingRule rule;
};

CheckedRouting check_routing(const View& logits, const Routing& routing);

// A vector of `size` values, if it is given. `dim` names that size.
Argument check_float_vector(const View& view, const Name& name, int64_t size, std::string_view dim);

}  // namespace lowmm::api
