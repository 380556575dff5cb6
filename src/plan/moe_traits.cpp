#include "plan/moe_traits.hpp"

#include <algorithm>
#include <cmath>

namespace lowmm::planning {
namespace {

// The mean size of the experts that get a row, were the choices independent.
int64_t expected_size(const MoeTraits& traits) {
  const double missed = std::pow(1 - traits.chance(), traits.tokens);
  const double rows = 1.0 * traits.tokens * traits.top_k / traits.scored_experts;
  return std::max<int64_t>(std::llround(rows / (1 - missed)), 1);
}

}  // namespace

double MoeTraits::chance() const { return std::min(1.0 * top_k / scored_experts, 1.0); }

MoeTraits MoeTraits::with_tokens(int count) const {
  MoeTraits fewer = *this;
  fewer.tokens = count;
  fewer.gate_up.m = fewer.down.m = fewer.choices();
  return fewer;
}

MoeSteps MoeTraits::steps(MoeRoute route) const {
  core::MoeProblem problem{};
  problem.x = {.elements = {.type = x.format.element, .column_stride = x.tma ? 1 : 2},
               .scales = {.type = x_scales},
               .format = x.format,
               .rows = tokens,
               .k = gate_up.k,
               .offsets = {.type = x_offsets}};
  problem.choices.tokens = tokens;
  problem.choices.top_k = top_k;
  problem.choices.slots = slots;
  problem.choices.experts = static_cast<int>(gate_up.batch);
  problem.routing.logits.type = from_logits ? DType::f32 : DType::none;
  problem.gate_up.rows = gate_up.n;
  problem.down.k = down.k;
  problem.activations = activations;
  problem.device.kind = device;
  return steps_of(problem, route, nullptr);
}

MoeTraits traits_of(const core::MoeProblem& problem, const MoeSteps& steps, int64_t quantizer_bytes) {
  const core::Choices& choices = problem.choices;
  MoeTraits traits{.gate_up = {},
                   .down = {},
                   .x = {.format = problem.x.format,
                         .aligned = is_aligned(problem.x.elements),
                         .tma = can_gather(problem.x.elements)},
                   .x_scales = problem.x.scales.type,
                   .x_offsets = problem.x.offsets.type,
                   .activations = problem.activations,
                   .device = problem.device.kind,
                   .gated = problem.act.gated,
                   .interleaved = problem.act.interleaved,
                   .from_logits = problem.routing.present(),
                   .tokens = choices.tokens,
                   .top_k = choices.top_k,
                   .slots = choices.slots,
                   .scored_experts = std::max(choices.map_size, choices.routed_experts()),
                   .quantizer_bytes = quantizer_bytes};
  const auto gemm_of = [&](const core::GroupedProblem& step) {
    GemmTraits gemm = traits_of(step, expected_size(traits));
    if (gemm.groups) gemm.groups->routed = true;
    return gemm;
  };
  traits.gate_up = gemm_of(steps.gate_up);
  traits.down = gemm_of(steps.down);
  return traits;
}

}  // namespace lowmm::planning
