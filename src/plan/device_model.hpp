#pragma once

#include <array>
#include <cstdint>

#include "lowmm/view.hpp"

namespace lowmm::planning {

inline constexpr int kReservedSharedBytes = 1024;  // by the driver, for each resident CTA

// All that the planner knows about a device.
struct DeviceModel {
  Device::Kind kind = Device::cpu;
  int processors = 1;           // SMs or CPU threads, after the caller's cap
  bool capped = false;          // the device has more SMs than that, so a grid may hold no more CTAs
  int compute_capability = 0;   // 90 for 9.0
  bool hopper_kernels = false;  // the sm_90a kernels load on it
  int shared_bytes_per_sm = 0;
  int shared_bytes_per_cta = 0;  // the most that one CTA may ask for
  int64_t l2_bytes = 0;
  double clock_ghz = 0;
  double memory_gbps = 0;             // the peak
  std::array<int, 9> stranded_sms{};  // by the CTAs in a cluster: the SMs that such clusters cannot reach

  friend bool operator==(const DeviceModel&, const DeviceModel&) = default;
};

}  // namespace lowmm::planning
