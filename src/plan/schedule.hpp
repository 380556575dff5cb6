// A plan: a short list of launches, each described as plain data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "plan/convert_launch.hpp"
#include "plan/device_model.hpp"
#include "plan/hopper_launch.hpp"
#include "plan/portable_launch.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

struct CpuLaunch {
  enum Kind : uint8_t { blocked, dot, reference } kind = blocked;
};

struct NaiveLaunch {};

using Launch =
    std::variant<CpuLaunch, NaiveLaunch, PortableLaunch, ReduceLaunch, HopperLaunch, ConvertLaunch>;

inline constexpr size_t kWorkspaceAlignment = 256;              // back ends get a workspace aligned to this
inline constexpr size_t kMaxWorkspaceBytes = size_t{32} << 20;  // beside the copies of a conversion

struct Schedule {
  std::string text;  // "<back end> key=value ..."
  std::vector<Launch> launches;
  size_t workspace_bytes = 0;  // from an aligned start
  double estimate_us = 0;      // ranks the schedules of one back end
  GemmTraits traits;           // what it was planned for; the planner fills these two in
  DeviceModel device;
};

}  // namespace lowmm::planning
