// The ways by which a pair of formats reaches a Hopper loop: as it is, or after a conversion.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "plan/convert_launch.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

struct Route {
  std::string_view name;  // the value of "convert=" in a plan's text
  std::optional<ConvertLaunch> conversion;
  GemmTraits traits;  // of the product that the kernel then sees
  HopperKernel::Loop loop;
  bool upcasts = false;  // as HopperLaunch::widens

  bool is_rowwise() const { return conversion && conversion->kind == ConvertLaunch::mx_to_rowwise; }
};

// A fold comes last. It needs one of the others to fall back on. A grouped call never converts its weights.
std::vector<Route> hopper_routes(const GemmTraits& traits, bool grouped);

// The most workspace that any route takes, at this M or a smaller one.
int64_t conversion_bound(const GemmTraits& traits, bool grouped);

}  // namespace lowmm::planning
