// The times of the general route's own steps, in microseconds, and the rates that the portable kernels share.
#pragma once

#include "plan/device_model.hpp"
#include "plan/route_costs.hpp"
#include "plan/route_launches.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

inline double us_of_clocks(double clocks, const DeviceModel& device) {
  return clocks / (1e3 * device.clock_ghz);
}

// The multiply-adds that one SM's mma.sync does in a clock, from the data sheets.
double mma_rate(DType operands, const DeviceModel& device);

double memory_us(double bytes, const DeviceModel& device);

// A small kernel that reads and writes these bytes.
inline double step_us(double bytes, const DeviceModel& device) {
  return kRouteCosts.launch_us + memory_us(bytes, device);
}

// All of a rewrite but its GEMMs.
double rewrite_us(const RewriteLaunch& launch, const GemmTraits& traits, const DeviceModel& device);

// What a kernel's estimate lacks where it stores its outputs one by one: any that is M-major, and on Hopper
// 16-bit ones that TMA cannot store.
double single_stores_us(const GemmTraits& traits, const DeviceModel& device, BackendId backend);

}  // namespace lowmm::planning
