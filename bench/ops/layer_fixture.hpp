// A stack of layers in one pair of formats, each with its own packed weights. A copy is one layer.
#pragma once

#include <span>
#include <vector>

#include "cases/plans.hpp"
#include "ops/gemm_fixture.hpp"
#include "ops/layer_flow.hpp"

namespace lowmm::bench {

// The kernel that a call runs in a model that was quantized for `kernel`.
Kernel kernel_of(const LayerCase& one, const LayerCase::Call& call, const Kernel& kernel);

// BF16 weights for each call. Their deviation keeps the layer's values near 1, as a trained model's does.
std::vector<Operand> random_weights(Machine& machine, const LayerCase& one);

class LayerFixture final : public Fixture {
 public:
  // Throws OutOfMemory.
  LayerFixture(Machine& machine, const LayerCase& one, std::span<const Operand> weights, const Kernel& kernel,
               int layers);

  const LayerFlow& flow() const { return flow_; }
  std::span<const Linear> calls(int layer) const { return calls_[layer]; }
  void run(int layer, const LayerPlan& plan) const;

  void poison() override;
  Verdict check()
      override;  // the first fault of the last layer, or else the accuracy of its first projection

 private:
  void add_call(size_t index, const Operand& weights, const Kernel& kernel);

  Machine& machine_;
  const LayerCase& case_;
  Context context_;
  LayerFlow flow_;
  std::vector<std::vector<Linear>> calls_;
  std::vector<ProjectionCheck> checks_;
};

}  // namespace lowmm::bench
