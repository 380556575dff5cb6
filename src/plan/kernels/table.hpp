// How a family's table of kernels is written: runs of tiles that share their other fields, joined.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "plan/hopper_kernel.hpp"

namespace lowmm::planning::kernels {

using enum HopperKernel::Ending;
using enum HopperKernel::Loop;
using enum HopperKernel::Scheduling;
using enum HopperKernel::Source;

template <size_t kCount>
constexpr std::array<HopperKernel, kCount> tiles(const HopperKernel& shared,
                                                 const HopperKernel (&rows)[kCount]) {
  std::array<HopperKernel, kCount> result = std::to_array(rows);
  for (HopperKernel& row : result) {
    row.loop = shared.loop;
    row.scheduling = shared.scheduling;
    row.swap_ab = shared.swap_ab;
    row.source = shared.source;
    row.ending = shared.ending;
    row.wave_filler = shared.wave_filler;
    row.scales_both = shared.scales_both;
  }
  return result;
}

template <size_t... kCounts>
constexpr auto join(const std::array<HopperKernel, kCounts>&... runs) {
  std::array<HopperKernel, (kCounts + ...)> result;
  auto next = result.begin();
  ((next = std::copy(runs.begin(), runs.end(), next)), ...);
  return result;
}

}  // namespace lowmm::planning::kernels
