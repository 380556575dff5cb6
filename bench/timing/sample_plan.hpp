// How many calls make a timed sample, and on how many copies of the operands. Both depend on the work alone,
// so our kernels and the peer's are sampled alike.
#pragma once

#include <cstddef>
#include <vector>

#include "device/info.hpp"
#include "report/result.hpp"

namespace lowmm::bench {

// The count of operand copies that keeps the cache cold: each is evicted before its next use, in place of an
// L2 flush. `room` is the free memory in bytes.
int cold_cache_copies(double bytes_per_copy, const DeviceInfo& device, size_t room);

struct SamplePlan {
  int calls = 1;           // in one CUDA graph; a multiple of the count of copies
  double rest_per_us = 0;  // idle time after a sample, for each microsecond that it took
};

// `brief` shortens the sample, for ranking many plans.
SamplePlan plan_sample(const Work& work, int copies, const DeviceInfo& device, bool brief);

// The time in which at least one of the spans runs. `spans` is sorted by start time.
double busy_us(const std::vector<Span>& spans);

// A percentile, with linear interpolation. `values` is not empty.
double percentile(std::vector<double> values, double fraction);

}  // namespace lowmm::bench
