// The `microscaled` family: MXFP8, promoted after each block of 32 elements.
#pragma once

#include "plan/kernels/table.hpp"

namespace lowmm::planning::kernels {

// clang-format off
inline constexpr auto kMicroscaled = join(
    tiles({.loop = microscaled, .scheduling = streaming, .swap_ab = true}, {
        {.block_m = 16, .block_n = 64, .ctas_per_sm = 3}, {.block_m = 32, .block_n = 64, .ctas_per_sm = 3},
        {.block_m = 64, .block_n = 64, .ctas_per_sm = 2},
        {.block_m = 8, .block_n = 64, .k_slices = 2, .ctas_per_sm = 2},
        {.block_m = 16, .block_n = 64, .k_slices = 2, .ctas_per_sm = 2},
        {.block_m = 64, .block_n = 64, .k_slices = 2}}));
// clang-format on

}  // namespace lowmm::planning::kernels
