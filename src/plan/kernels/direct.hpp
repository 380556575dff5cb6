// The `direct` family: both operands in shared memory, and the accumulator left in the tensor core.
#pragma once

#include "plan/kernels/table.hpp"

namespace lowmm::planning::kernels {

// clang-format off
inline constexpr auto kDirect = join(
    tiles({.loop = direct, .scheduling = streaming, .swap_ab = true}, {
        {.block_m = 8, .block_n = 64, .ctas_per_sm = 4}, {.block_m = 8, .block_n = 128, .ctas_per_sm = 2},
        {.block_m = 16, .block_n = 64, .ctas_per_sm = 4}, {.block_m = 16, .block_n = 128, .ctas_per_sm = 2},
        {.block_m = 32, .block_n = 64, .ctas_per_sm = 4}, {.block_m = 32, .block_n = 128, .ctas_per_sm = 2},
        {.block_m = 64, .block_n = 64, .ctas_per_sm = 3}, {.block_m = 64, .block_n = 128, .ctas_per_sm = 2},
        {.block_m = 48, .block_n = 64, .ctas_per_sm = 3}, {.block_m = 80, .block_n = 64, .ctas_per_sm = 2},
        {.block_m = 96, .block_n = 64, .ctas_per_sm = 2}, {.block_m = 96, .block_n = 128},
        {.block_m = 112, .block_n = 64, .ctas_per_sm = 2}, {.block_m = 112, .block_n = 128},
        {.block_m = 128, .block_n = 64, .ctas_per_sm = 2}, {.block_m = 128, .block_n = 128},
        {.block_m = 144, .block_n = 128}, {.block_m = 160, .block_n = 128}, {.block_m = 128, .block_n = 192}}),
    tiles({.loop = direct, .scheduling = streaming}, {
        {.block_m = 64, .block_n = 112, .ctas_per_sm = 2}, {.block_m = 128, .block_n = 160}}),
    // Tiles of several areas, so that one of them fills whole waves.
    tiles({.loop = direct, .scheduling = tiled}, {
        {.block_m = 128, .block_n = 96}, {.block_m = 128, .block_n = 128}, {.block_m = 128, .block_n = 144},
        {.block_m = 128, .block_n = 208}, {.block_m = 128, .block_n = 224}, {.block_m = 128, .block_n = 256},
        {.block_m = 192, .block_n = 112}}),
    tiles({.loop = direct, .scheduling = tiled, .swap_ab = true}, {
        {.block_m = 208, .block_n = 128}, {.block_m = 240, .block_n = 128}, {.block_m = 160, .block_n = 192}}),
    tiles({.loop = direct, .scheduling = streaming, .swap_ab = true, .wave_filler = true}, {
        {.block_m = 88, .block_n = 64}, {.block_m = 104, .block_n = 64}, {.block_m = 88, .block_n = 128},
        {.block_m = 104, .block_n = 128}, {.block_m = 88, .block_n = 192}, {.block_m = 104, .block_n = 192},
        {.block_m = 112, .block_n = 192}}),
    tiles({.loop = direct, .scheduling = streaming, .wave_filler = true}, {
        {.block_m = 128, .block_n = 80}, {.block_m = 192, .block_n = 80}, {.block_m = 192, .block_n = 160}}),
    tiles({.loop = direct, .scheduling = tiled, .wave_filler = true}, {
        {.block_m = 192, .block_n = 176}}),
    tiles({.loop = direct, .scheduling = tiled, .swap_ab = true, .wave_filler = true}, {
        {.block_m = 184, .block_n = 128}, {.block_m = 120, .block_n = 192}, {.block_m = 136, .block_n = 192},
        {.block_m = 152, .block_n = 192}, {.block_m = 168, .block_n = 192},
        {.block_m = 96, .block_n = 256, .mma_tiles = 2}}),
    tiles({.loop = direct, .scheduling = streaming, .swap_ab = true, .ending = gated}, {
        {.block_m = 16, .block_n = 128, .ctas_per_sm = 2}, {.block_m = 32, .block_n = 128, .ctas_per_sm = 2},
        {.block_m = 64, .block_n = 128, .ctas_per_sm = 2}}),
    tiles({.loop = direct, .scheduling = tiled, .ending = gated}, {
        {.block_m = 128, .block_n = 256}, {.block_m = 192, .block_n = 128}}),
    tiles({.loop = direct, .scheduling = tiled, .swap_ab = true, .ending = gated}, {
        {.block_m = 160, .block_n = 256, .mma_tiles = 2}}),
    tiles({.loop = direct, .scheduling = tiled, .ending = activated}, {{.block_m = 128, .block_n = 256}}),
    tiles({.loop = direct, .scheduling = streaming, .source = windows}, {
        {.block_m = 64, .block_n = 32, .ctas_per_sm = 3}, {.block_m = 64, .block_n = 64, .ctas_per_sm = 3},
        {.block_m = 64, .block_n = 128, .ctas_per_sm = 2}, {.block_m = 128, .block_n = 128}}),
    tiles({.loop = direct, .scheduling = tiled, .source = windows}, {
        {.block_m = 256, .block_n = 96, .mma_tiles = 2}, {.block_m = 128, .block_n = 256}}),
    tiles({.loop = direct, .scheduling = tiled, .swap_ab = true, .source = windows}, {
        {.block_m = 256, .block_n = 128}}),
    tiles({.loop = direct, .scheduling = tiled, .source = halo}, {
        {.block_m = 256, .block_n = 16, .mma_tiles = 2}, {.block_m = 256, .block_n = 96, .mma_tiles = 2},
        {.block_m = 256, .block_n = 160, .mma_tiles = 2}, {.block_m = 128, .block_n = 192},
        {.block_m = 128, .block_n = 256}}),
    tiles({.loop = direct, .scheduling = tiled, .swap_ab = true, .source = halo}, {
        {.block_m = 256, .block_n = 128}}),
    tiles({.loop = direct, .scheduling = streaming, .swap_ab = true, .source = transposed_weights}, {
        {.block_m = 16, .block_n = 64, .ctas_per_sm = 4}, {.block_m = 64, .block_n = 128, .ctas_per_sm = 2},
        {.block_m = 128, .block_n = 128}}),
    tiles({.loop = direct, .scheduling = tiled, .source = transposed_weights}, {
        {.block_m = 128, .block_n = 256}}),
    tiles({.loop = direct, .scheduling = streaming, .source = transposed}, {
        {.block_m = 128, .block_n = 128}}),
    tiles({.loop = direct, .scheduling = tiled, .source = transposed}, {
        {.block_m = 128, .block_n = 256}}));
// clang-format on

}  // namespace lowmm::planning::kernels
