// An expert layer as the planner sees it.
#pragma once

#include <cstdint>

#include "plan/moe_steps.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

struct MoeTraits {
  GemmTraits gate_up;  // on the separate route
  GemmTraits down;
  OperandTraits x;
  DType x_scales = DType::none;
  DType x_offsets = DType::none;
  Format activations;
  Device::Kind device = Device::cpu;
  bool gated = false;
  bool interleaved = false;
  bool from_logits = false;
  int tokens = 0;
  int top_k = 0;
  int slots = 0;
  int scored_experts = 0;       // that the router chooses from
  int64_t quantizer_bytes = 0;  // of a separate quantizer's own workspace

  int64_t choices() const { return int64_t{tokens} * slots; }
  int64_t routed_experts() const { return gate_up.batch - (slots - top_k); }
  double chance() const;  // that a token takes a given expert, under even routing

  // The same layer with fewer tokens.
  MoeTraits with_tokens(int count) const;

  // The steps of a problem with such traits, and with no addresses.
  MoeSteps steps(MoeRoute route) const;

  friend bool operator==(const MoeTraits&, const MoeTraits&) = default;
};

// `steps` are those of the separate route.
MoeTraits traits_of(const core::MoeProblem& problem, const MoeSteps& steps, int64_t quantizer_bytes);

}  // namespace lowmm::planning
