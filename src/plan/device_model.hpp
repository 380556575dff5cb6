#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "lowmm/view.hpp"

namespace lowmm::planning {

inline constexpr int kReservedSharedBytes = 1024;  // by the driver, for each resident CTA

struct HopperKernel;

// A set of kernels that lists its own schedules.
enum class BackendId : uint8_t { none, cpu, skinny, hopper, portable, naive };
using BackendList = std::array<BackendId, 4>;  // the fastest first

inline constexpr BackendList kHopperBackends{BackendId::skinny, BackendId::hopper, BackendId::portable,
                                             BackendId::naive};
inline constexpr BackendList kPortableBackends{BackendId::skinny, BackendId::portable, BackendId::naive};

// All that the planner knows about a device.
struct DeviceModel {
  Device::Kind kind = Device::cpu;
  int processors = 1;          // SMs or CPU threads, after the caller's cap
  bool capped = false;         // the device has more SMs than that, so a grid may hold no more CTAs
  int compute_capability = 0;  // 90 for 9.0
  BackendList backends{BackendId::cpu};
  int shared_bytes_per_sm = 0;
  int shared_bytes_per_cta = 0;  // the most that one CTA may ask for
  int64_t l2_bytes = 0;
  double clock_ghz = 0;
  double memory_gbps = 0;             // the peak
  std::array<int, 9> stranded_sms{};  // by cluster size: the SMs that such clusters cannot reach
  bool (*is_built)(const HopperKernel&) = nullptr;  // for a build that leaves some kernels out

  bool has(BackendId backend) const { return std::ranges::count(backends, backend) > 0; }

  friend bool operator==(const DeviceModel&, const DeviceModel&) = default;
};

}  // namespace lowmm::planning
