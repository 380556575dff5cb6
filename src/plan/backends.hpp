// Each back end lists its legal schedules for a GEMM: dense, grouped, or of a convolution's windows.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plan/device_model.hpp"
#include "plan/search.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

using Schedules = std::vector<Schedule>;

// The schedules of one back end that the search admits, fastest first. None if the device lacks it.
Schedules schedules_on(BackendId backend, const GemmTraits& traits, const DeviceModel& device,
                       const Search& search);

// The schedules of all the device's back ends, in its order. Estimates only compare within a back end.
Schedules schedules(const GemmTraits& traits, const DeviceModel& device, const Search& search);

// The most workspace that any schedule takes, at this M or below.
int64_t workspace_bound(const GemmTraits& traits, const DeviceModel& device);

// The start of a GPU's schedule for groups: the launch that writes their table.
Schedule with_group_table(const GemmTraits& traits, int block_m = 1);

// The back ends themselves, in no order.
Schedules cpu_schedules(const GemmTraits& traits, const DeviceModel& device, const Search& search);
Schedules skinny_schedules(const GemmTraits& traits, const DeviceModel& device);
Schedules hopper_schedules(const GemmTraits& traits, const DeviceModel& device, const Search& search);
Schedules portable_schedules(const GemmTraits& traits, const DeviceModel& device);  // never empty
int64_t portable_workspace_bound(const GemmTraits& traits);
bool skinny_pays(const GemmTraits& traits, const DeviceModel& device);

inline constexpr double kSkinnyPanelUs = 1.0;  // one filling
inline constexpr double kSkinnyPassUs = 0.55;  // the reduction and the stores

// A skinny launch with only its kernel chosen, whatever the M and the batch.
std::optional<SkinnyLaunch> skinny_kernel_for(const GemmTraits& traits);

// Whether, under PDL, a skinny CTA leaves half of its SM to one of the next kernel.
bool shares_sm(const DeviceModel& device);

}  // namespace lowmm::planning
