// The arithmetic of the timing method. It depends on the work alone, so we and a peer get the same walk.
#pragma once

#include <cstddef>
#include <vector>

#include "device/info.hpp"
#include "report/result.hpp"

namespace lowmm::bench {

// Enough copies that each has left the cache before its next turn. `room` is the memory that is free.
int cold_cache_copies(double bytes_per_copy, const DeviceInfo& device, size_t room);

struct SamplePlan {
  int calls = 1;           // in one graph: whole walks through the copies
  double rest_per_us = 0;  // idle time after a sample, for each microsecond that it took
};

// A `brief` walk serves to rank many plans.
SamplePlan plan_sample(const Work& work, int copies, const DeviceInfo& device, bool brief);

// The time in which at least one of the spans runs. They are in the order of their starts.
double busy_us(const std::vector<Span>& spans);

// Interpolates between neighbours. `values` is not empty.
double percentile(std::vector<double> values, double fraction);

}  // namespace lowmm::bench
