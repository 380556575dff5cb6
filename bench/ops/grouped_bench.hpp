// `lowmm bench gemm --grouped` and `lowmm bench moe`, one shape at a time.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cases/grouped_shapes.hpp"
#include "cases/plans.hpp"
#include "cases/selection.hpp"
#include "peers/peer.hpp"
#include "timing/runner.hpp"

namespace lowmm::bench {

struct GroupedBench {
  Machine& machine;
  Runner& runner;
  Peer* peer;  // null if there is none
  const std::vector<SelectedKernel>& kernels;
  PlanRequests& plans;
  bool fast_accum;

  // Without `layout`, a kernel takes that of its operator's name, or else the one that the shape implies.
  void run(const GroupedShape& shape, std::optional<GroupLayout> layout, bool with_quantize);

  // The vendor has no such layer, so its rows time only the experts' GEMMs. With `memory_gbps`, rows get
  // the detail read_us: the time in which the chosen experts' bytes pass at that rate.
  void run(const MoeShape& shape, const std::string& name = {}, double memory_gbps = 0);
};

}  // namespace lowmm::bench
