// The experts and the routing of some copies of an expert layer, in one pair of formats.
#pragma once

#include <vector>

#include "cases/moe_shape.hpp"
#include "check/expert_check.hpp"
#include "lowmm/moe.hpp"
#include "ops/gemm_fixture.hpp"

namespace lowmm::bench {

// Under expert parallelism it is that of the rank with the most rows, for which the others wait.
struct MoeRouting {
  MoeRouting(const MoeShape& layer, const Machine& machine);

  bool is_local(int64_t id) const { return id / shape.local_experts() == rank; }

  // The two GEMMs of each expert that is chosen.
  std::vector<Shape> gemms() const;

  double bytes_of_one(const Format& weights) const;
  double expert_bytes(const Format& weights) const;  // of the chosen experts
  Work work(const Kernel& kernel, const Peaks& peaks) const;

  MoeShape shape;
  int64_t rank = 0;
  int64_t block;               // experts of one group and one rank, which may take each other's places
  int64_t most_chosen = 0;     // in a block of this rank
  std::vector<int32_t> ids;    // the chosen experts are moved to the start of their block, in their order
  std::vector<int64_t> sizes;  // of those of this rank, and then of the shared ones
};

// Each copy is routed to other experts, so few copies of the weights keep the cache cold. Their deviation
// suits tokens whose values are near 1.
class ExpertStack {
 public:
  // Throws OutOfMemory.
  ExpertStack(Machine& machine, const MoeRouting& routing, const GemmSetup& setup, int copies);

  Moe layer(int copy, const ProjectionValues& values) const;
  Verdict judge(const ProjectionValues& values) { return check_.judge(values); }  // of the last copy

 private:
  int64_t expert_of(int copy, int64_t choice) const;
  float logit_of(int64_t choice) const;
  std::vector<double> weights_of(int64_t token) const;
  View normal(const Format& format, const Dims& shape, uint64_t seed, float deviation) const;
  View upload(DType type, int64_t columns, const std::vector<float>& values) const;
  void add_ids(int copy);
  void add_logits(int copy);
  ExpertCheck::Sample sample() const;
  void add_matrices(const Dims& shape, uint64_t seed, Operand Moe::* operand,
                    Operand ExpertMatrices::* matrix, std::vector<ExpertChoice>& checked);
  ExpertCheck::Sample build();

  Machine& machine_;
  const MoeRouting& routing_;
  GemmSetup setup_;
  int routings_per_copy_;
  std::vector<int32_t> order_;  // of the experts, shuffled within their blocks
  std::vector<Moe> layers_;     // without their tokens
  ExpertCheck check_;
};

}  // namespace lowmm::bench
