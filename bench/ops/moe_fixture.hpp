// One expert layer in one pair of formats, with the right result for a few of its outputs.
#pragma once

#include <span>
#include <vector>

#include "cases/grouped_shapes.hpp"
#include "lowmm/moe.hpp"
#include "ops/gemm_fixture.hpp"

namespace lowmm::bench {

struct MoeRouting {
  MoeRouting(const MoeShape& layer, uint64_t seed);

  // The two GEMMs of each expert that is chosen.
  std::vector<Shape> gemms() const;

  double expert_bytes(const Format& weights) const;  // of those experts
  Work work(const Kernel& kernel, const Peaks& peaks) const;

  MoeShape shape;
  std::vector<int32_t> ids;    // the chosen experts are renumbered from 0, in their order
  std::vector<int64_t> sizes;  // of each of them
};

// Each copy of the tokens is routed to other experts, so few copies of the weights keep the cache cold.
class MoeFixture final : public Fixture {
 public:
  MoeFixture(Machine& machine, const MoeRouting& routing, const GemmSetup& setup);  // throws OutOfMemory

  Moe layer(int copy) const;
  const Context& context() const { return context_; }

  void poison() override;
  Verdict check() override;

 private:
  int64_t expert_of(int copy, int32_t id) const;
  void fill_tokens();
  void make_experts(const Dims& shape, uint64_t seed, std::vector<Operand>& packed,
                    const std::function<void(const Operand& stored, const Operand& unquantized)>& use);
  std::vector<double> activated(const Operand& gate_up) const;
  SampledOutput combined(const Operand& down, const std::vector<double>& rows) const;

  Machine& machine_;
  const MoeRouting& routing_;
  GemmSetup setup_;
  Context context_;
  int routings_per_copy_;
  std::vector<int32_t> order_;  // of the experts, shuffled
  Copies x_;
  Copies out_;
  Copies weights_;
  std::vector<float> host_weights_;
  std::vector<View> ids_;
  std::vector<Operand> gate_up_;
  std::vector<Operand> down_;
  std::vector<int64_t> sampled_tokens_;
  std::vector<int64_t> sampled_columns_;
  SampledOutput expected_;
  SampledOutput unquantized_;
};

}  // namespace lowmm::bench
