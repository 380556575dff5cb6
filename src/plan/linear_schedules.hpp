// A linear layer's schedules: its steps, around the schedules of its GEMM.
#pragma once

#include <cstdint>

#include "core/linear_problem.hpp"
#include "plan/backends.hpp"

namespace lowmm::planning {

struct LinearTraits {
  GemmTraits whole;  // were everything fused
  Device::Kind device = Device::cpu;
  int64_t quantizer_bytes = 0;  // of a separate quantizer's own workspace

  friend bool operator==(const LinearTraits&, const LinearTraits&) = default;
};

// What the GEMM's kernel sees on a route.
GemmTraits gemm_of(const LinearTraits& traits, LinearRoute route);

// The best of each route, or all that the search admits. The fastest come first.
Schedules schedules(const LinearTraits& traits, const DeviceModel& device, const Search& search);

int64_t workspace_bound(const LinearTraits& traits, const DeviceModel& device);

}  // namespace lowmm::planning
