// Each back end lists its legal schedules for a convolution; the planner ranks them.
#pragma once

#include <vector>

#include "plan/conv_schedule.hpp"
#include "plan/force.hpp"

namespace lowmm::planning {

// The portable GEMM's estimates only rank its own plans. On an H100 it takes this many times as long.
inline constexpr double kPortableShortfall = 1.8;

// The start of a schedule: whichever copies are needed so that the filter is a matrix in this order and, if
// `channels_last`, so that x is as ConvTraits::x_ready describes it. Their time is in its estimate.
ConvSchedule with_ready_operands(const ConvTraits& traits, const DeviceModel& device, core::FilterOrder order,
                                 bool channels_last = true);

// A launch that moves this many bytes to and from a GPU's memory.
double copy_us(double bytes, const DeviceModel& device);

// "implicit ...", with the text of a Hopper plan.
std::vector<ConvSchedule> implicit_schedules(const ConvTraits& traits, const DeviceModel& device,
                                             const Force& force);

// "pointwise ..." and "im2col ...", which end in the text of a GEMM's plan. `force` can set the chunk.
std::vector<ConvSchedule> pointwise_schedules(const ConvTraits& traits, const DeviceModel& device,
                                              const Force& force);
std::vector<ConvSchedule> im2col_schedules(const ConvTraits& traits, const DeviceModel& device,
                                           const Force& force);

}  // namespace lowmm::planning
