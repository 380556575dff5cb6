// The `promoted` family: FP8, promoted to an FP32 accumulator after each stage.
#pragma once

#include "plan/kernels/table.hpp"

namespace lowmm::planning::kernels {

// clang-format off
inline constexpr auto kPromoted = join(
    tiles({.loop = promoted, .scheduling = streaming, .swap_ab = true}, {
        {.block_m = 16, .block_n = 64, .ctas_per_sm = 4}, {.block_m = 16, .block_n = 128, .ctas_per_sm = 2},
        {.block_m = 32, .block_n = 64, .ctas_per_sm = 3}, {.block_m = 32, .block_n = 128, .ctas_per_sm = 2},
        {.block_m = 16, .block_n = 64, .k_slices = 2, .ctas_per_sm = 2}}),
    // From 64 tokens on, A takes the MMA's rows, where a thread needs only two of its block scales.
    tiles({.loop = promoted, .scheduling = streaming}, {
        {.block_m = 64, .block_n = 64, .ctas_per_sm = 2}, {.block_m = 64, .block_n = 128, .ctas_per_sm = 2},
        {.block_m = 128, .block_n = 64, .ctas_per_sm = 2}, {.block_m = 64, .block_n = 64, .k_slices = 2}}),
    tiles({.loop = promoted, .scheduling = tiled}, {
        {.block_m = 128, .block_n = 128}, {.block_m = 192, .block_n = 112}, {.block_m = 192, .block_n = 128},
        {.block_m = 256, .block_n = 128, .mma_tiles = 2}}),
    tiles({.loop = promoted, .scheduling = tiled, .swap_ab = true}, {
        {.block_m = 128, .block_n = 256, .mma_tiles = 2}, {.block_m = 128, .block_n = 192}}),
    tiles({.loop = promoted, .scheduling = streaming, .scales_both = true}, {
        {.block_m = 64, .block_n = 64, .ctas_per_sm = 2}}),
    tiles({.loop = promoted, .scheduling = tiled, .scales_both = true}, {
        {.block_m = 128, .block_n = 128}, {.block_m = 192, .block_n = 128}}),
    tiles({.loop = promoted, .scheduling = tiled, .source = spans, .scales_both = true}, {
        {.block_m = 128, .block_n = 128}, {.block_m = 192, .block_n = 128}}),
    tiles({.loop = promoted, .scheduling = streaming, .swap_ab = true, .ending = gated}, {
        {.block_m = 16, .block_n = 128, .ctas_per_sm = 2}, {.block_m = 32, .block_n = 128, .ctas_per_sm = 2}}),
    tiles({.loop = promoted, .scheduling = streaming, .ending = gated}, {
        {.block_m = 64, .block_n = 128, .ctas_per_sm = 2}}),
    tiles({.loop = promoted, .scheduling = tiled, .ending = gated}, {
        {.block_m = 128, .block_n = 128}, {.block_m = 192, .block_n = 128},
        {.block_m = 256, .block_n = 128, .mma_tiles = 2}}),
    tiles({.loop = promoted, .scheduling = tiled, .ending = activated}, {
        {.block_m = 256, .block_n = 128, .mma_tiles = 2}}),
    tiles({.loop = promoted, .scheduling = streaming, .source = windows}, {
        {.block_m = 64, .block_n = 32, .ctas_per_sm = 3}, {.block_m = 64, .block_n = 64, .ctas_per_sm = 2},
        {.block_m = 64, .block_n = 128, .ctas_per_sm = 2}, {.block_m = 128, .block_n = 128}}),
    tiles({.loop = promoted, .scheduling = tiled, .source = windows}, {
        {.block_m = 256, .block_n = 96, .mma_tiles = 2}, {.block_m = 256, .block_n = 128, .mma_tiles = 2},
        {.block_m = 192, .block_n = 128}}),
    tiles({.loop = promoted, .scheduling = tiled, .source = halo}, {
        {.block_m = 256, .block_n = 16, .mma_tiles = 2}, {.block_m = 256, .block_n = 96, .mma_tiles = 2},
        {.block_m = 256, .block_n = 128, .mma_tiles = 2}}));
// clang-format on

}  // namespace lowmm::planning::kernels
