// The times of single kernels, from NVIDIA's profiling library.
#pragma once

#include <functional>
#include <vector>

#include "device/clock.hpp"

namespace lowmm::bench {

// Call it before the first graph is made. Throws Unsupported, with the reason.
void open_cupti();

// The kernels, copies and fills that `step` runs and waits for, in the order of their starts.
std::vector<Span> device_activity(const std::function<void()>& step);

}  // namespace lowmm::bench
