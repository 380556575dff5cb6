// `lowmm bench gemm`, one shape at a time.
#pragma once

#include <vector>

#include "cases/plans.hpp"
#include "cases/selection.hpp"
#include "model/weights.hpp"
#include "peers/peer.hpp"
#include "timing/runner.hpp"

namespace lowmm::bench {

struct GemmBench {
  Machine& machine;
  Runner& runner;
  Peer* peer;  // null if there is none
  const std::vector<SelectedKernel>& kernels;
  PlanRequests& plans;
  bool fast_accum;
  bool with_quantize;

  // `weight` is null for seeded normal weights.
  void run(const Shape& shape, const ModelWeight* weight, const std::string& name);
};

}  // namespace lowmm::bench
