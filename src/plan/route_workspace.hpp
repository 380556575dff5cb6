// Which problems the general route takes, and the workspace that it may use for them.
#pragma once

#include <cstdint>

#include "plan/device_model.hpp"
#include "plan/traits.hpp"
#include "plan/workspace.hpp"

namespace lowmm::planning {

inline constexpr int64_t kLeastRoom = kMaxWorkspaceBytes - kWorkspaceAlignment;

bool may_route(const GemmTraits& traits);
bool may_sort(const GemmTraits& traits);
bool has_large_members(const GemmTraits& traits);

// What no routed schedule may pass.
int64_t routed_workspace_limit(const GemmTraits& traits);

// The most workspace that routed_schedules() take, at this M or a smaller one.
int64_t routed_workspace_bound(BackendId backend, const GemmTraits& traits, const DeviceModel& device);

// What each large member of a list may take.
int64_t member_room(const GemmTraits& list, const DeviceModel& device);

}  // namespace lowmm::planning
