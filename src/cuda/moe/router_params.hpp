#pragma once

#include "core/routing_rule.hpp"
#include "cuda/floats.hpp"

namespace lowmm::cuda::moe {

// The rule, with its arrays as a kernel reads them.
struct RouterParams {
  core::RoutingRule rule;
  Floats logits;
  Floats bias;

  static RouterParams of(const core::RoutingRule& rule) {
    return {rule, Floats::of(rule.logits), Floats::of(rule.bias)};
  }
  LOWMM_HD int token_bytes() const { return 8 * rule.experts; }  // of shared memory
};

}  // namespace lowmm::cuda::moe
