// The two CPU kernels round differently, so their order must not depend on the number of threads:
// every estimate is divided by it alike.
#include "plan/backends.hpp"

namespace lowmm::planning {
namespace {

// Cycles for one element of W, fitted on an AVX2 core: a fixed part for decoding, and a part for each row of
// A.
struct Cost {
  const char* text;
  CpuLaunch::Kind kind;
  double per_weight;
  double per_product;
  double per_output;
};

constexpr Cost kCosts[] = {
    {"blocked", CpuLaunch::blocked, 0.7, 0.066, 1},
    {"dot", CpuLaunch::dot, 0.15, 0.11, 8},
    {"reference", CpuLaunch::reference, 20, 20, 20},
};

constexpr double kCyclesPerMicrosecond = 3000;

}  // namespace

std::vector<Schedule> cpu_schedules(const GemmTraits& traits, const DeviceModel& device) {
  const auto m = static_cast<double>(traits.m);
  const auto k = static_cast<double>(traits.k);
  const double columns = static_cast<double>(traits.batch) * static_cast<double>(traits.n);
  std::vector<Schedule> schedules;
  for (const Cost& cost : kCosts) {
    // The last term keeps the order for empty problems.
    const double cycles =
        columns * (k * (cost.per_weight + m * cost.per_product) + m * cost.per_output) + cost.per_output;
    Schedule& schedule = schedules.emplace_back();
    schedule.text = cost.text;
    schedule.launches = {CpuLaunch{cost.kind}};
    schedule.estimate_us = cycles / (kCyclesPerMicrosecond * device.processors);
  }
  return schedules;
}

}  // namespace lowmm::planning
