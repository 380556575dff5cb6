// The portable GPU kernel's launches, as data.
#pragma once

namespace lowmm::planning {

struct PortableLaunch {
  int split = 1;  // parts of K
};

// Sums the FP32 partial products that a split launch left in the workspace, in a fixed order.
struct ReduceLaunch {
  int split = 1;
};

}  // namespace lowmm::planning
