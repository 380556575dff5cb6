// Every Hopper kernel in the build, as plain data. A row here is one instantiation of the pipeline.
// The element types, the scales, the output type and the split of K are left to run time.
#pragma once

#include <array>
#include <cstdint>

namespace lowmm::planning {

inline constexpr int kStageBytes = 128;  // of K, in each stage of the ring
inline constexpr int kFactorStages = 8;  // whose block scales travel together, as two planes
inline constexpr int kSlabRows = 64;     // one wgmma's rows

// A tile is described by the MMA's sides: `rows` on its A side and `columns` on its B side.
struct HopperKernel {
  enum Family : uint8_t { tiled, streaming };
  enum Sums : uint8_t {
    direct,   // stay in the tensor core
    promoted  // FP8 only: added to FP32 totals after each stage, times the block scales
  };

  Family family;
  Sums sums;
  int groups;  // consumer warpgroups
  int slabs;   // for each of them
  int columns;
  int residents = 1;  // CTAs that an SM has registers for
  bool weights_on_rows = family == streaming;

  constexpr int rows() const { return groups * slabs * kSlabRows; }
  constexpr int tokens() const { return weights_on_rows ? columns : rows(); }
  constexpr int weights() const { return weights_on_rows ? rows() : columns; }
  constexpr int threads() const { return (groups + 1) * 128; }
  constexpr int stage_bytes() const { return (rows() + columns) * kStageBytes; }

  // Registers of a thread. The consumers can take those that the producers give up.
  static constexpr int kOtherRegisters = 36;  // beside the sums
  constexpr int entry_registers() const { return 65536 / (threads() * residents) / 8 * 8; }
  constexpr int producer_registers() const { return threads() * residents <= 384 || groups == 1 ? 40 : 32; }
  constexpr int consumer_registers() const {
    return (entry_registers() * (groups + 1) - producer_registers()) / groups / 8 * 8;
  }

  // Whether a tile's narrowed results can wait in registers while the next tile is summed.
  constexpr bool defers_stores() const {
    return family == tiled && sums == direct &&
           slabs * columns * 3 / 4 + kOtherRegisters <= consumer_registers();
  }

  // A plane of block scales: four stages' for each token, and then for the weights.
  constexpr int factor_plane_bytes() const { return (tokens() + 1) * 16; }
};

namespace detail {
using enum HopperKernel::Family;
using enum HopperKernel::Sums;

// clang-format off
inline constexpr auto kKernels = std::to_array<HopperKernel>({
    // family, sums, groups, slabs, columns, residents, weights on the rows
    {streaming, direct, 1, 1, 8, 4},             {streaming, direct, 2, 1, 8, 2},
    {streaming, direct, 1, 1, 16, 4},            {streaming, direct, 2, 1, 16, 2},
    {streaming, direct, 1, 1, 32, 4},            {streaming, direct, 2, 1, 32, 2},
    {streaming, direct, 1, 1, 64, 3},            {streaming, direct, 2, 1, 64, 2},
    {streaming, direct, 1, 1, 128, 2},           {streaming, direct, 2, 1, 128, 1},

    {streaming, promoted, 1, 1, 16, 4},          {streaming, promoted, 2, 1, 16, 2},
    {streaming, promoted, 1, 1, 32, 3},          {streaming, promoted, 2, 1, 32, 2},
    // From 64 tokens on they take the rows, where a thread needs only two of their block scales.
    {streaming, promoted, 1, 1, 64, 2, false},   {streaming, promoted, 1, 1, 128, 2, false},
    {streaming, promoted, 2, 1, 64, 2, false},

    // Tiles of several areas, so that one of them fills whole waves.
    {tiled, direct, 2, 1, 128},                  {tiled, direct, 2, 1, 176},
    {tiled, direct, 2, 1, 256},                  {tiled, direct, 3, 1, 112},
    {tiled, direct, 2, 2, 160},                  {tiled, direct, 2, 2, 176},
    {tiled, direct, 2, 1, 240, 1, true},         {tiled, direct, 2, 2, 96, 1, true},

    {tiled, promoted, 2, 1, 128},                {tiled, promoted, 3, 1, 112},
    {tiled, promoted, 3, 1, 128},                {tiled, promoted, 2, 2, 128},
});
// clang-format on
}  // namespace detail

inline constexpr auto kHopperKernels = detail::kKernels;

}  // namespace lowmm::planning
