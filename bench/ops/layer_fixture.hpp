// A stack of layers in one pair of formats, each with its own packed weights. A copy is one layer.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cases/plans.hpp"
#include "ops/expert_stack.hpp"
#include "ops/layer_flow.hpp"

namespace lowmm::bench {

// The kernel that a call runs in a model that was quantized for `kernel`.
Kernel kernel_of(const LayerCase& one, const LayerCase::Call& call, const Kernel& kernel);

// BF16 weights for each call. Their deviation keeps the layer's values near 1, as a trained model's does.
std::vector<Operand> random_weights(Machine& machine, const LayerCase& one);

class LayerFixture final : public Fixture {
 public:
  // `routing` is that of the case's experts, or null if it has none. Throws OutOfMemory.
  LayerFixture(Machine& machine, const LayerCase& one, std::span<const Operand> weights, const Kernel& kernel,
               int layers, const MoeRouting* routing = nullptr);

  const LayerFlow& flow() const { return flow_; }
  LayerCalls calls(int layer) const;
  void run(int layer, const LayerPlan& plan) const;

  void poison() override;
  // The first fault of the last layer, or else the accuracy of its first projection that is quantized.
  Verdict check() override;

 private:
  void add_call(size_t index, const Operand& weights, const Kernel& kernel);

  Machine& machine_;
  const LayerCase& case_;
  Context context_;
  LayerFlow flow_;
  std::vector<std::vector<Linear>> calls_;
  std::vector<ProjectionCheck> checks_;  // of all projections but the experts
  std::optional<ExpertStack> experts_;
};

}  // namespace lowmm::bench
