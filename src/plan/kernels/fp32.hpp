// The `fp32` family: FP32 as three TF32 MMAs.
#pragma once

#include "plan/kernels/table.hpp"

namespace lowmm::planning::kernels {

// clang-format off
inline constexpr auto kFp32 = join(
    tiles({.loop = fp32, .scheduling = streaming, .swap_ab = true}, {
        {.block_m = 16, .block_n = 64, .ctas_per_sm = 3}, {.block_m = 64, .block_n = 64, .ctas_per_sm = 2}}),
    tiles({.loop = fp32, .scheduling = tiled}, {
        {.block_m = 128, .block_n = 128}}));
// clang-format on

}  // namespace lowmm::planning::kernels
