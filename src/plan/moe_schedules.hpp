// An expert layer's schedule: its steps, around the schedules of its two grouped GEMMs.
#pragma once

#include <cstdint>

#include "plan/backends.hpp"
#include "plan/moe_steps.hpp"

namespace lowmm::planning {

struct MoeTraits {
  GemmTraits gate_up;
  GemmTraits down;
  bool quantizes_tokens = false;  // in a launch of its own
  bool quantizes_rows = false;
  int64_t rows_bytes = 0;       // between the steps, at the start of the workspace
  int64_t quantizer_bytes = 0;  // of those launches' own workspace

  friend bool operator==(const MoeTraits&, const MoeTraits&) = default;
};

MoeTraits traits_of(const MoeSteps& steps, int64_t quantizer_bytes);

// The best, and then those that differ from it in one GEMM, and then portable ones.
Schedules schedules(const MoeTraits& traits, const DeviceModel& device, const Search& search);

int64_t workspace_bound(const MoeTraits& traits, const DeviceModel& device);

}  // namespace lowmm::planning
