// Times the plans of one part of a case on a GPU.
#pragma once

#include "device/machine.hpp"
#include "tune/sweep_file.hpp"

namespace lowmm::tune {

// A plan's time is what its call adds to the case's other calls, which keep the planner's choice.
TimedPart measure(const Case& one, int part, bench::Machine& machine, const planning::DeviceModel& device);

}  // namespace lowmm::tune
