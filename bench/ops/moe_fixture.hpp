// An expert layer by itself, with tokens of its own.
#pragma once

#include <optional>

#include "ops/expert_stack.hpp"

namespace lowmm::bench {

class MoeFixture final : public Fixture {
 public:
  MoeFixture(Machine& machine, const MoeRouting& routing, const GemmSetup& setup);  // throws OutOfMemory

  Moe layer(int copy) const { return experts_.layer(copy, values(copy)); }
  const Context& context() const { return context_; }

  void poison() override;
  Verdict check() override { return experts_.judge(values(rotation.copies - 1)); }

 private:
  ProjectionValues values(int copy) const;

  Machine& machine_;
  Context context_;
  Copies x_;
  Copies out_;
  std::optional<Copies> residual_;
  ExpertStack experts_;
};

}  // namespace lowmm::bench
