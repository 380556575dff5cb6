// What a schedule spends beside its GEMMs' own launches.
#pragma once

#include "plan/device_model.hpp"

namespace lowmm::planning {

struct Costs;

struct Overhead {
  double steps = 0;  // launches that only move and convert
  double bytes = 0;  // that those read and write
  double skipped_launches = 0;
  double new_kernels = 0;  // GEMM kernels whose code is in no instruction cache

  Overhead& operator+=(const Overhead& more) {
    steps += more.steps;
    bytes += more.bytes;
    skipped_launches += more.skipped_launches;
    new_kernels += more.new_kernels;
    return *this;
  }

  double us(const DeviceModel& device) const;
  double us(const DeviceModel& device, const Costs& costs) const;
};

}  // namespace lowmm::planning
