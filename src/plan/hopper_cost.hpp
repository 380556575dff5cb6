// The model that ranks Hopper launches, and the counts that it shares with their enumeration.
#pragma once

#include <algorithm>
#include <cstdint>

#include "plan/costs.hpp"
#include "plan/device_model.hpp"
#include "plan/hopper_launch.hpp"
#include "plan/hopper_support.hpp"

namespace lowmm::planning {

// The number of stages in all of K.
inline int64_t steps_of(const GemmTraits& traits) {
  return ceil_div(traits.k * core::element_bytes(traits.w.format.element), kStageBytes);
}

// The number of tiles, counting a cluster's as one.
inline int64_t tiles_of(const HopperLaunch& launch, const GemmTraits& traits) {
  return traits.batch * launch.tiles_along_m(traits.m) * launch.tiles_along_n(traits.n);
}

// By clusters of this size.
inline int reachable_sms(int cluster_ctas, const DeviceModel& device) {
  return device.processors - (device.capped ? 0 : device.stranded_sms[cluster_ctas]);
}

// CTAs that an SM has room for.
inline int ctas_per_sm_of(const HopperLaunch& launch, const DeviceModel& device) {
  return std::min(launch.config().ctas_per_sm,
                  device.shared_bytes_per_sm / (launch.shared_layout().bytes + kReservedSharedBytes));
}

// Each L2 partition holds a copy of the weights, beside the tokens and the output passing through.
inline bool weights_stay_in_l2(const GemmTraits& traits, const DeviceModel& device) {
  return traits.n * core::bytes_of(traits.w.format.element, traits.k) <= device.l2_bytes / 4;
}

// The time that a launch adds to a model's other kernels, with cold weights. `traits` are its route's.
double estimate_us(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device,
                   const Costs& costs = kCosts);

}  // namespace lowmm::planning
