#pragma once

#include "core/routing_rule.hpp"
#include "cuda/floats.hpp"
#include "plan/expert_launch.hpp"

namespace lowmm::cuda::moe {

// The rule, with its arrays as a kernel reads them.
struct RouterParams {
  core::RoutingRule rule;
  Floats logits;
  Floats bias;
  int token_bytes;  // of shared memory

  static RouterParams of(const core::RoutingRule& rule) {
    return {rule, Floats::of(rule.logits), Floats::of(rule.bias), planning::router_bytes(rule.experts)};
  }
};

}  // namespace lowmm::cuda::moe
