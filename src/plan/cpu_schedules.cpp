// The two CPU kernels round differently, so their order must not depend on the number of threads:
// every estimate is divided by it alike.
#include <algorithm>
#include <array>

#include "plan/backends.hpp"

namespace lowmm::planning {
namespace {

// Cycles of one AVX2 core. The dot kernel starts cheaper and grows faster; they meet near M = 13, or M = 7
// where it stops for a scale after each 16 weights.
struct Cost {
  CpuLaunch::Kind kind;
  double per_weight;
  double per_fma;
  double per_fma_in_short_blocks;
  double per_output;
};

constexpr std::array kCosts{
    Cost{CpuLaunch::blocked, 0.9, 0.066, 0.066, 1},
    Cost{CpuLaunch::dot, 0.15, 0.125, 0.18, 8},
    Cost{CpuLaunch::reference, 20, 20, 20, 20},
};

constexpr double kCyclesPerMicrosecond = 3000;

// An empty problem still ranks the reference last.
double at_least_one(int64_t size) { return static_cast<double>(std::max<int64_t>(size, 1)); }

double cycles_of(const Cost& cost, const GemmTraits& traits) {
  const double m = at_least_one(traits.m);
  const double per_fma = traits.w.format.block_k == 16 ? cost.per_fma_in_short_blocks : cost.per_fma;
  return at_least_one(traits.batch) * at_least_one(traits.n) *
         (at_least_one(traits.k) * (cost.per_weight + m * per_fma) + m * cost.per_output);
}

// The most rows at which a dense GEMM takes the dot kernel.
int most_dot_rows(GemmTraits traits) {
  constexpr int kMost = 32;
  traits.m = 1;
  while (traits.m <= kMost &&
         cycles_of(kCosts[CpuLaunch::dot], traits) < cycles_of(kCosts[CpuLaunch::blocked], traits))
    ++traits.m;
  return static_cast<int>(traits.m - 1);
}

}  // namespace

Schedules cpu_schedules(const GemmTraits& traits, const DeviceModel& device, const Search& search) {
  Schedules schedules;
  for (const Cost& cost : kCosts) {
    CpuLaunch launch{cost.kind};
    // The CPU sees each group's size, and so `blocked` picks a kernel for each. It then always comes first.
    if (traits.groups && cost.kind == CpuLaunch::blocked)
      launch.dot_rows = search.number("dot_rows").value_or(most_dot_rows(traits.expected()));
    const double us =
        traits.groups ? 0 : cycles_of(cost, traits) / (kCyclesPerMicrosecond * device.processors);
    schedules.push_back({.launches = {{launch}}, .estimate_us = us});
  }
  return schedules;
}

}  // namespace lowmm::planning
