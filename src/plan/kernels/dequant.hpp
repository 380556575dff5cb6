// The `dequant` family: 16-bit activations, with weights dequantized in registers.
#pragma once

#include "plan/kernels/table.hpp"

namespace lowmm::planning::kernels {

// clang-format off
inline constexpr auto kDequant = join(
    tiles({.loop = dequant, .scheduling = streaming, .swap_ab = true}, {
        {.block_m = 8, .block_n = 64, .ctas_per_sm = 3}, {.block_m = 8, .block_n = 128, .ctas_per_sm = 2},
        {.block_m = 16, .block_n = 64, .ctas_per_sm = 3}, {.block_m = 16, .block_n = 128, .ctas_per_sm = 2},
        {.block_m = 32, .block_n = 64, .ctas_per_sm = 3}, {.block_m = 32, .block_n = 128, .ctas_per_sm = 2},
        {.block_m = 64, .block_n = 64, .ctas_per_sm = 2}, {.block_m = 64, .block_n = 128, .ctas_per_sm = 2},
        {.block_m = 64, .block_n = 256}, {.block_m = 96, .block_n = 128},
        {.block_m = 128, .block_n = 64, .ctas_per_sm = 2}, {.block_m = 128, .block_n = 128},
        {.block_m = 104, .block_n = 128}, {.block_m = 112, .block_n = 128}, {.block_m = 120, .block_n = 128},
        {.block_m = 144, .block_n = 128}, {.block_m = 160, .block_n = 128}, {.block_m = 208, .block_n = 128},
        {.block_m = 224, .block_n = 128}, {.block_m = 176, .block_n = 128}, {.block_m = 88, .block_n = 128},
        {.block_m = 8, .block_n = 64, .k_slices = 2, .ctas_per_sm = 2},
        {.block_m = 8, .block_n = 64, .k_slices = 3, .ctas_per_sm = 2},
        {.block_m = 16, .block_n = 64, .k_slices = 2, .ctas_per_sm = 2},
        {.block_m = 16, .block_n = 64, .k_slices = 3, .ctas_per_sm = 2},
        {.block_m = 32, .block_n = 64, .k_slices = 2, .ctas_per_sm = 2},
        {.block_m = 48, .block_n = 64, .k_slices = 2, .ctas_per_sm = 2},
        {.block_m = 64, .block_n = 64, .k_slices = 2, .ctas_per_sm = 2},
        {.block_m = 96, .block_n = 64, .k_slices = 2}, {.block_m = 128, .block_n = 64, .k_slices = 2},
        {.block_m = 80, .block_n = 64, .k_slices = 2}}),
    tiles({.loop = dequant, .scheduling = tiled, .swap_ab = true}, {
        {.block_m = 128, .block_n = 256, .mma_tiles = 2}, {.block_m = 192, .block_n = 128},
        {.block_m = 160, .block_n = 192}}),
    tiles({.loop = dequant, .scheduling = streaming, .swap_ab = true, .ending = gated}, {
        {.block_m = 16, .block_n = 128, .ctas_per_sm = 2}, {.block_m = 32, .block_n = 128, .ctas_per_sm = 2},
        {.block_m = 64, .block_n = 128, .ctas_per_sm = 2}}),
    tiles({.loop = dequant, .scheduling = tiled, .swap_ab = true, .ending = gated}, {
        {.block_m = 96, .block_n = 256, .mma_tiles = 2}, {.block_m = 128, .block_n = 256, .mma_tiles = 2},
        {.block_m = 144, .block_n = 256, .mma_tiles = 2}, {.block_m = 80, .block_n = 256, .mma_tiles = 2},
        {.block_m = 112, .block_n = 256, .mma_tiles = 2}}),
    // For experts of few rows: a warp's two atoms share the tokens' fragments.
    tiles({.loop = dequant, .scheduling = tiled, .swap_ab = true}, {
        {.block_m = 16, .block_n = 256, .mma_tiles = 2, .ctas_per_sm = 2}}),
    tiles({.loop = dequant, .scheduling = tiled, .swap_ab = true, .ending = gated}, {
        {.block_m = 16, .block_n = 256, .mma_tiles = 2, .ctas_per_sm = 2}}));
// clang-format on

}  // namespace lowmm::planning::kernels
