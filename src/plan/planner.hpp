// Planning is a pure function of a problem's traits and a device model.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <variant>

#include "plan/backends.hpp"
#include "plan/conv_traits.hpp"
#include "plan/linear_schedules.hpp"
#include "plan/moe_schedules.hpp"

namespace lowmm::planning {

// All that planning depends on.
struct Request {
  std::variant<GemmTraits, ConvTraits, MoeTraits, LinearTraits> traits;
  DeviceModel device;
  size_t room = SIZE_MAX;  // the workspace's bytes; ignored if no schedule fits

  friend bool operator==(const Request&, const Request&) = default;
};

// What a lowmm::Plan holds.
struct Planned {
  Request request;
  Schedule schedule;
};

// The best schedule whose description has every word of `force`. Throws Error if there is none.
Schedule choose(const Request& request, std::string_view force = {});

// Every legal schedule. The choice comes first, and the others follow, the fastest first.
Schedules candidates(const Request& request);

// choose(), through the one cache of the process.
std::shared_ptr<const Planned> cached_choice(const Request& request);

}  // namespace lowmm::planning
