// How the expert kernel deals its work, which only the routing decides: to CTAs, to passes, and to warps.
// A batch is some rows of one expert, or one token's rows where the kernel combines. A unit is 16 of a
// batch's columns, and its members are the tiles that make them: one, a gate and an up tile, or one for each
// expert.
#pragma once

#include <cstdint>

#include "core/portability.hpp"
#include "plan/skinny_launch.hpp"

namespace lowmm::cuda::skinny {

// Units, counted through all batches.
struct UnitRange {
  uint32_t begin;
  uint32_t end;
};

// Equal shares. Where it costs little, no CTA has a part of two batches, and so none fills its panel twice.
LOWMM_HD UnitRange share_of(uint32_t cta, uint32_t ctas, uint32_t batches, uint32_t batch_units) {
  const uint32_t all = batches * batch_units;
  const auto split = [](uint32_t first, uint32_t units, uint32_t part, uint32_t parts) -> UnitRange {
    const uint32_t each = units / parts;
    const uint32_t extra = units - each * parts;
    const uint32_t begin = first + part * each + (part < extra ? part : extra);
    return {begin, begin + each + (part < extra ? 1 : 0)};
  };
  const uint32_t parts = batches == 0 ? 0 : ctas / batches;
  if (parts == 0 || 8 * ceil_div(batch_units, parts) > 9 * ceil_div(all, ctas))
    return split(0, all, cta, ctas);
  const uint32_t batch = cta / parts;
  return batch < batches ? split(batch * batch_units, batch_units, cta - batch * parts, parts) : UnitRange{};
}

// For numbers up to 256.
LOWMM_HD int small_quotient(int dividend, int divisor) {
#ifdef __CUDA_ARCH__
  return static_cast<int>(__fdividef(static_cast<float>(dividend) + 0.5F, static_cast<float>(divisor)));
#else
  return dividend / divisor;
#endif
}

// What a warp does in a pass.
struct Job {
  int units;  // of the pass
  int k_slices;
  int unit;  // from the pass's first; past its last for a warp with no work
  int member;
  int k_slice;

  // The pass takes what is left, unless that leaves over a quarter of the warps idle.
  LOWMM_HD static Job of(int warp, int units_left, int members) {
    constexpr int kWarps = planning::SkinnyLaunch::kWarps;
    if (members <= 2 && units_left << (members - 1) >= kWarps)
      return {kWarps >> (members - 1), 1, warp >> (members - 1), warp & (members - 1), 0};
    const int most = small_quotient(kWarps, members);
    int units = units_left < most ? units_left : most;
    if (4 * units * members * small_quotient(most, units) < 3 * kWarps)
      units = units >= 8 ? 8 : units >= 4 ? 4 : units;
    const int k_slices = small_quotient(most, units);
    const int tile = small_quotient(warp, k_slices);
    const int unit = small_quotient(tile, members);
    return {units, k_slices, unit, tile - unit * members, warp - tile * k_slices};
  }
};

}  // namespace lowmm::cuda::skinny
