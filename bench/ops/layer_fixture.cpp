#include "ops/layer_fixture.hpp"

#include <algorithm>
#include <cmath>

#include "lowmm/pack.hpp"

namespace lowmm::bench {

Kernel kernel_of(const LayerCase& one, const LayerCase::Call& call, const Kernel& kernel) {
  return one.layer.projections[call.projection].quantized ? kernel : unquantized(kernel);
}

std::vector<Operand> random_weights(Machine& machine, const LayerCase& one) {
  std::vector<Operand> weights;
  for (const LayerCase::Call& call : one.calls) {
    Copies values(machine, {DType::bf16}, {call.shape.n, call.shape.k}, 1);
    values.fill_normal(kWeightSeed + weights.size(), 1 / std::sqrt(static_cast<float>(call.shape.k)));
    weights.push_back(values[0]);
  }
  return weights;
}

LayerFixture::LayerFixture(Machine& machine, const LayerCase& one, std::span<const Operand> weights,
                           const Kernel& kernel, int layers, const MoeRouting* routing)
    : Fixture(layers),
      machine_(machine),
      case_(one),
      context_(machine.context()),
      flow_(machine, one, token_format(kernel), layers),
      calls_(layers) {
  size_t workspace = 0;
  for (size_t index = 0; index < one.calls.size(); ++index) {
    add_call(index, weights[index], kernel_of(one, one.calls[index], kernel));
    workspace = std::max(workspace, linear_workspace_bytes(calls_[0].back()));
  }
  if (routing != nullptr)
    experts_.emplace(machine, *routing, GemmSetup{.kernel = kernel, .fast_accum = false}, layers);
  if (const std::optional<Moe> experts = calls(0).experts)
    workspace = std::max(workspace, moe_workspace_bytes(*experts));
  context_.workspace = machine.arena().allocate(workspace);
}

void LayerFixture::add_call(size_t index, const Operand& weights, const Kernel& kernel) {
  const Dims& shape = weights.data.shape;
  const size_t bytes = packed_bytes(Copies(machine_, kernel.w, shape, 0)[0], kernel.a);
  std::vector<std::span<std::byte>> memory(calls_.size());
  for (std::span<std::byte>& one : memory) one = machine_.arena().allocate(bytes);

  const Arena::Scope scratch(machine_.arena());
  Copies stored(machine_, kernel.w, shape, 1);
  stored.convert(weights);
  for (int layer = 0; layer < rotation.copies; ++layer) {
    Linear& call = calls_[layer].emplace_back(flow_.problem(index, layer));
    call.w = pack(stored[0], kernel.a, memory[layer], machine_.context());
    call.options.activations = kernel.a;
    call.options.math = kernel.math;
  }
  if (const LayerCase::Call& call = case_.calls[index]; call.first_row == 0)
    checks_.emplace_back(machine_, case_.layer.projections[call.projection], case_.tokens, kernel);
  checks_.back().add_weights(stored[0], weights);
}

LayerCalls LayerFixture::calls(int layer) const {
  if (!experts_) return {calls_[layer], std::nullopt};
  return {calls_[layer], experts_->layer(layer, flow_.operands(case_.experts_projection, layer))};
}

void LayerFixture::run(int layer, const LayerPlan& plan) const {
  const LayerCalls own = calls(layer);
  flow_.run(
      layer, [&](size_t call) { linear(own.linears[call], context_, &plan.calls[call]); },
      [&] { moe(own.experts.value_or(Moe{}), context_, &plan.calls.back()); });
}

void LayerFixture::poison() {
  flow_.poison();
  if (machine_.device().kind == Device::cuda)
    machine_.poison(context_.workspace.data(), context_.workspace.size());
}

Verdict LayerFixture::check() {
  Verdict first;
  bool first_is_quantized = false;
  auto next_check = checks_.begin();
  for (size_t index = 0; index < case_.layer.projections.size(); ++index) {
    const Projection& projection = case_.layer.projections[index];
    ProjectionValues values = flow_.values(index);
    // The router's check covers the norm before the experts.
    if (projection.experts) values.x = flow_.operands(index, rotation.copies - 1).x;
    const Verdict verdict =
        experts_ && projection.experts ? experts_->judge(values) : next_check++->judge(values);
    if (!verdict.fault.empty()) return {verdict.accuracy, projection.name + ": " + verdict.fault};
    if (!first_is_quantized) first = verdict;
    first_is_quantized |= projection.quantized;
  }
  return first;
}

}  // namespace lowmm::bench
