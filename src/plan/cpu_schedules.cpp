// The two CPU kernels round differently, so their order must not depend on the number of threads:
// every estimate is divided by it alike.
#include <algorithm>
#include <array>

#include "plan/backends.hpp"

namespace lowmm::planning {
namespace {

// Cycles of one AVX2 core. The dot product starts cheaper and grows faster; they meet near M = 13,
// or M = 7 where it stops for a scale after each 16 weights.
struct Cost {
  const char* text;
  CpuLaunch::Kind kind;
  double per_weight;
  double per_fma;
  double per_fma_in_short_blocks;
  double per_output;
};

constexpr std::array kCosts{
    Cost{"blocked", CpuLaunch::blocked, 0.9, 0.066, 0.066, 1},
    Cost{"dot", CpuLaunch::dot, 0.15, 0.125, 0.18, 8},
    Cost{"reference", CpuLaunch::reference, 20, 20, 20, 20},
};

constexpr double kCyclesPerMicrosecond = 3000;

// An empty problem still ranks the reference last.
double at_least_one(int64_t size) { return static_cast<double>(std::max<int64_t>(size, 1)); }

}  // namespace

std::vector<Schedule> cpu_schedules(const GemmTraits& traits, const DeviceModel& device) {
  const double m = at_least_one(traits.m);
  const double k = at_least_one(traits.k);
  const double columns = at_least_one(traits.batch) * at_least_one(traits.n);
  std::vector<Schedule> schedules;
  for (const Cost& cost : kCosts) {
    const double per_fma = traits.w.format.block_k == 16 ? cost.per_fma_in_short_blocks : cost.per_fma;
    const double cycles = columns * (k * (cost.per_weight + m * per_fma) + m * cost.per_output);
    Schedule& schedule = schedules.emplace_back();
    schedule.text = cost.text;
    schedule.launches = {CpuLaunch{cost.kind}};
    schedule.estimate_us = cycles / (kCyclesPerMicrosecond * device.processors);
  }
  return schedules;
}

}  // namespace lowmm::planning
