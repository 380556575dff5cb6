// The chunks in which the general route rewrites operands that do not fit the workspace.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "plan/route_launches.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

// Divides the batch, and then whichever operand takes more, until a chunk fits.
std::optional<RewriteLaunch> chunked(RewriteLaunch launch, const GemmTraits& traits, int64_t room);

int64_t chunks_of(const RewriteLaunch& launch, const GemmTraits& traits);

// The GEMM of one of RewriteLaunch's four shapes, and how many chunks have it.
std::pair<GemmTraits, double> chunk_of(const RewriteLaunch& launch, const GemmTraits& traits, int shape);

}  // namespace lowmm::planning
