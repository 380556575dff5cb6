// The portable back end's typed main loop, as data. It takes two operands of one type that the tensor cores
// have, with aligned rows, and copies them to shared memory as they are.
#pragma once

#include <array>
#include <cstddef>

#include "core/portability.hpp"
#include "plan/device_model.hpp"
#include "plan/portable_launch.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

// `depth` counts 16-bit elements, and the tokens are the MMA's 16-row operand.
inline constexpr std::array kTypedTiles{
    PortableTile{.block_m = 128,
                 .block_n = 256,
                 .depth = 32,
                 .stages = 4,
                 .token_warps = 2,
                 .weight_warps = 4,
                 .ctas_per_sm = 1},
    PortableTile{.block_m = 128,
                 .block_n = 128,
                 .depth = 64,
                 .stages = 3,
                 .token_warps = 2,
                 .weight_warps = 4,
                 .ctas_per_sm = 1},
    PortableTile{.block_m = 64,
                 .block_n = 128,
                 .depth = 64,
                 .stages = 3,
                 .token_warps = 2,
                 .weight_warps = 2,
                 .ctas_per_sm = 2},
};

// PortableLaunch::tile counts on from kPortableTiles through kTypedTiles.
inline constexpr int kFirstTypedTile = std::ssize(kPortableTiles);

constexpr bool is_typed(const PortableLaunch& launch) { return launch.tile >= kFirstTypedTile; }

constexpr const PortableTile& tile_of(const PortableLaunch& launch) {
  return is_typed(launch) ? kTypedTiles.at(launch.tile - kFirstTypedTile) : kPortableTiles.at(launch.tile);
}

// The FP8 tensor cores keep fewer bits than FP32, so that loop promotes after each stage.
LOWMM_HD constexpr bool typed_loop_promotes(DType element) { return element == DType::e4m3; }

LOWMM_HD constexpr int typed_row_bytes(const PortableTile& tile) { return 2 * tile.depth; }

// Promotion needs a stage to be one block of scales, and registers for a second accumulator.
constexpr bool has_typed_kernel(const PortableTile& tile, DType element) {
  return !typed_loop_promotes(element) ||
         (typed_row_bytes(tile) == kPortableBlockK && tile.block_m == 128 && tile.block_n == 128);
}

// A stage is the tokens' rows, the weights' rows, and under promotion an FP32 scale for each of those.
LOWMM_HD constexpr int typed_stage_bytes(const PortableTile& tile, DType element) {
  return (tile.block_m + tile.block_n) * (typed_row_bytes(tile) + (typed_loop_promotes(element) ? 4 : 0));
}

LOWMM_HD constexpr int typed_shared_bytes(const PortableTile& tile, DType element) {
  return tile.stages * typed_stage_bytes(tile, element);
}

// Whether the typed loop takes the GEMM as it is: dense, batched or in groups of rows, with aligned or packed
// rows of BF16, FP16 or INT8 under at most a scale for each row, or from sm_89 of E4M3 under any FP32 scales.
bool typed_loop_takes(const GemmTraits& traits, const DeviceModel& device);

}  // namespace lowmm::planning
