// Which Hopper kernels take a GEMM: as it is, or after a conversion of its operands.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plan/convert_launch.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

inline constexpr int64_t kSmallM = 128;  // up to here the workspace is small, and weights are read once

inline bool scaled_along_k(const Format& format) { return format.scaled && format.block_k != 0; }

// One way for a GEMM to reach a main loop.
struct Route {
  std::optional<ConvertLaunch> conversion;
  GemmTraits traits;  // as the kernel sees them
  HopperKernel::Loop loop;
  HopperKernel::Source source;
  bool upcasts = false;  // as HopperLaunch::upcasts

  // Whether the device may find scales that the conversion cannot hold.
  bool may_fail() const {
    return conversion && (conversion->kind == ConvertLaunch::mx_to_rowwise ||
                          conversion->kind == ConvertLaunch::dequantize);
  }
};

// A route that may fail comes late, since it needs one of the others as its fallback. A grouped GEMM never
// converts its weights.
std::vector<Route> hopper_routes(const GemmTraits& traits);

// Whether a kernel can compute the route's GEMM, and has a tile that is worth estimating at `m` rows: those
// of the GEMM, or those that a group is expected to have.
bool takes(const HopperKernel& kernel, const Route& route, int64_t m);

// Whether the GEMM is bound by wave quantization (how evenly tiles cover the SMs) and each GPC's L2 traffic.
bool may_fill_waves(const HopperKernel& kernel, const GemmTraits& traits);

// The most tiles of `block_m` rows, where the spans of ids that are not adjacent overlap.
int64_t most_tile_rows(const GemmTraits& traits, int block_m);

// The most workspace that any route takes, at this M or a smaller one.
int64_t conversion_bound(const GemmTraits& traits);

}  // namespace lowmm::planning
