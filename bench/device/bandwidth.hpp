#pragma once

#include "device/machine.hpp"

namespace lowmm::bench {

// The memory's peak GB/s, or where that is unknown the best of a few large copies.
double memory_gbps(Machine& machine);

}  // namespace lowmm::bench
