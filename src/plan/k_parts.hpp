// Into which parts the general route divides a long K.
#pragma once

#include <cstdint>

#include "plan/device_model.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

inline constexpr int64_t kMostPartialBytes = int64_t{20} << 20;

// The parts that K may have, whatever the M.
int64_t most_parts(const GemmTraits& traits);

// The K of all but the last of enough parts to give each SM a large tile, or 0 for no parts. `needed` says
// that nothing else takes so long a K.
int64_t part_length(const GemmTraits& traits, const DeviceModel& device, bool needed);

// The batch that computes these parts into FP32 partials.
GemmTraits part_of(GemmTraits traits, int64_t parts, int64_t k);

int64_t partial_bytes(const GemmTraits& traits, int64_t parts);

}  // namespace lowmm::planning
