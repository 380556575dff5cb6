#pragma once

namespace lowmm::planning {

struct HopperLaunch {};

}  // namespace lowmm::planning
