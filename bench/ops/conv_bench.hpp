// `lowmm bench conv`, one shape at a time.
#pragma once

#include <string>
#include <vector>

#include "cases/conv_selection.hpp"
#include "cases/conv_shapes.hpp"
#include "cases/plans.hpp"
#include "peers/conv_peer.hpp"
#include "timing/runner.hpp"

namespace lowmm::bench {

struct ConvSettings {
  std::string layout{};  // "ndhwc" or "ncdhw"; empty for each kernel's usual one
  int fp4_block_size = 128;
  bool fast_accum = true;
  bool with_quantize = false;
  std::string fused{};  // "rms" or "group": the norm before our convolutions
};

struct ConvBench {
  Machine& machine;
  Runner& runner;
  ConvPeer* peer;  // null if there is none
  const std::vector<SelectedKernel>& kernels;
  PlanRequests& plans;
  const ConvSettings& settings;

  void run(const NamedConv& shape);
};

}  // namespace lowmm::bench
