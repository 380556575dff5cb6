// The model that ranks Hopper launches, and the counts that it shares with their enumeration.
#pragma once

#include <algorithm>
#include <cstdint>

#include "plan/convert_launch.hpp"
#include "plan/device_model.hpp"
#include "plan/hopper_fitted_costs.hpp"
#include "plan/hopper_launch.hpp"
#include "plan/hopper_support.hpp"

namespace lowmm::planning {

inline constexpr double kSkippedLaunchUs = 1.5;
inline constexpr double kConditionalLaunchUs = 2;  // nothing is set up or loaded before the flags are read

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

// Which fitted constants apply to a launch, and to the conversion before it.
inline CostSet cost_set_of(const HopperLaunch& launch, const GemmTraits& traits) {
  const bool few = traits.m <= kSmallM;
  switch (launch.config().loop) {
    case HopperKernel::direct: return few ? kFewTokensCosts : kDirectCosts;
    case HopperKernel::promoted: return few ? kPromotedFewTokensCosts : kPromotedCosts;
    case HopperKernel::microscaled: return kMicroscaledCosts;
    case HopperKernel::dequant:
      return launch.converted && few && launch.num_groups == 0 ? kChainedCosts : kDequantCosts;
    case HopperKernel::int4_fp8:
    case HopperKernel::fp4_fp8: return kInt4Fp8Costs;
    default: return kFp32Costs;
  }
}

// The time of one launch in a chain of them, with cold operands. Groups count as a dense batch.
double estimate_us(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device,
                   const HopperCosts& costs);

// The same for groups of rows, whose sizes are not known and which other kernels surround. `expected` is
// given.expected().
double estimate_for_groups(const HopperLaunch& launch, const GemmTraits& expected, const GemmTraits& given,
                           const DeviceModel& device);

// The same for a layer of few tokens, in a model's order. It leaves out a time that all launches share.
double estimate_in_layer(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device);

// What a conversion adds to an estimate.
double estimate_us(const ConvertLaunch& launch, const HopperLaunch& gemm, const GemmTraits& traits,
                   const DeviceModel& device, const HopperCosts& costs);

}  // namespace lowmm::planning
