// Validates a caller's Moe into a core::MoeProblem.
#pragma once

#include "api/call.hpp"
#include "api/routing_check.hpp"
#include "core/moe_problem.hpp"
#include "lowmm/moe.hpp"
#include "plan/moe_schedules.hpp"

namespace lowmm::api {

// Construction checks all that planning needs, and so allows null pointers.
class CheckedMoe {
 public:
  explicit CheckedMoe(const Moe& moe);

  void check_memory(const Context& context) const;

  bool empty() const { return out_.bytes == 0; }
  const Argument& first_argument() const { return x_.elements; }
  Arguments outputs() const { return {&out_}; }
  Arguments constants() const { return {&gate_up_, &down_}; }

  // An empty problem comes back with its empty dimensions set to 1, so that it too has plans.
  const core::MoeProblem& problem() const { return problem_; }
  planning::MoeTraits traits() const;

 private:
  void check_ids(const Moe& moe);
  void check_logits(const Moe& moe);
  void check_experts(const Moe& moe, bool gated);
  void check_map(const View& map, int64_t routed_experts);
  core::Choices check_choices(const MoeOptions& options);

  CheckedOperand x_;
  Argument ids_;
  Argument weights_;
  CheckedRouting routing_;
  Argument map_;
  Argument shared_weights_;
  Argument residual_;
  CheckedOperand gate_up_;
  CheckedOperand down_;
  Argument gate_up_bias_;
  Argument down_bias_;
  Argument out_;
  core::MoeProblem problem_;
};

}  // namespace lowmm::api
