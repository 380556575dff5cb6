// The `exact_int4` family: 4-bit codes multiplied as they are, with their scales applied in the promotion.
#pragma once

#include "plan/kernels/table.hpp"

namespace lowmm::planning::kernels {

// clang-format off
inline constexpr auto kExactInt4 = join(
    tiles({.loop = int4_fp8, .scheduling = streaming, .swap_ab = true}, {
        {.block_m = 16, .block_n = 128, .ctas_per_sm = 2}, {.block_m = 32, .block_n = 64, .ctas_per_sm = 3},
        {.block_m = 32, .block_n = 128, .ctas_per_sm = 2}, {.block_m = 64, .block_n = 64, .ctas_per_sm = 2},
        {.block_m = 64, .block_n = 128}, {.block_m = 128, .block_n = 128},
        {.block_m = 8, .block_n = 64, .k_slices = 3, .ctas_per_sm = 2},
        {.block_m = 16, .block_n = 64, .k_slices = 2, .ctas_per_sm = 2},
        {.block_m = 64, .block_n = 64, .k_slices = 2}}),
    tiles({.loop = int4_fp8, .scheduling = tiled, .swap_ab = true}, {
        {.block_m = 192, .block_n = 128}, {.block_m = 256, .block_n = 128}}),
    tiles({.loop = fp4_fp8, .scheduling = streaming, .swap_ab = true}, {
        {.block_m = 16, .block_n = 128, .ctas_per_sm = 2}, {.block_m = 32, .block_n = 128},
        {.block_m = 64, .block_n = 128}, {.block_m = 128, .block_n = 128}}),
    tiles({.loop = int4_bf16x3, .scheduling = streaming, .swap_ab = true}, {
        {.block_m = 16, .block_n = 64, .ctas_per_sm = 2}, {.block_m = 64, .block_n = 128}}));
// clang-format on

}  // namespace lowmm::planning::kernels
