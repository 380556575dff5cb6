// A convolution's schedule: copies that bring the operands into the form that a kernel reads, then a GEMM.
#pragma once

#include "plan/backends.hpp"
#include "plan/conv_traits.hpp"

namespace lowmm::planning {

// Elements that one SM loads or stores in a cycle where each lies in a cache line of its own.
inline constexpr double kLinesPerCycle = 0.9;

inline double cycles_us(double cycles, const DeviceModel& device) { return 1e-3 * cycles / device.clock_ghz; }

// The schedules that the search admits, the fastest first.
Schedules schedules(const ConvTraits& traits, const DeviceModel& device, const Search& search);

// The start of a schedule: whichever copies are needed so that the filter is a matrix in this order and, if
// `channels_last`, so that x is as ConvTraits::x_ready describes it. Their time is in its estimate.
Schedule with_ready_operands(const ConvTraits& traits, const DeviceModel& device, core::FilterOrder order,
                             bool channels_last = true);

// The time of a launch that moves this many bytes to and from a GPU's memory.
double copy_us(double bytes, const DeviceModel& device);

// What a GEMM's stores cost beyond its estimate, for the whole of an output whose channels are not
// contiguous.
double strided_stores_us(const ConvTraits& traits, const Schedule& gemm, const DeviceModel& device);

// A GEMM's best launch need not be the best once its windows and its stores count.
inline Search every_launch(const Search& search) { return search.is_exhaustive() ? search : Search::all(); }

// Each adds the schedules whose description opens with its name. The search can force im2col's chunk.
void add_halo(const ConvTraits& traits, const DeviceModel& device, const Search& search, Schedules& all);
void add_pointwise(const ConvTraits& traits, const DeviceModel& device, const Search& search, Schedules& all);
void add_im2col(const ConvTraits& traits, const DeviceModel& device, const Search& search, Schedules& all);

}  // namespace lowmm::planning
