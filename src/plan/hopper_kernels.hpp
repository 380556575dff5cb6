// Every Hopper kernel in the build, as plain data. A row here is one instantiation of the pipeline.
// The element types, the scales, the output type and the split of K are left to run time.
#pragma once

#include <array>
#include <cstdint>

namespace lowmm::planning {

inline constexpr int kStageBytes = 128;      // of K, in each stage of the ring
inline constexpr int kScaleChunkStages = 8;  // whose block scales travel together, as two planes or one box
inline constexpr int kMmaRows = 64;          // one wgmma's rows
inline constexpr int kFp32Parts = 3;         // BF16 values that add up to an FP32 one

// A tile is described by the MMA's sides: `rows` on its A side and `columns` on its B side.
struct HopperKernel {
  enum Family : uint8_t { tiled, streaming };
  enum Loop : uint8_t {
    direct,       // the sums stay in the tensor core
    promoted,     // FP8: they are added to FP32 totals after each stage, times the block scales
    microscaled,  // MXFP8: the same after each 32 elements
    fp32,         // three TF32 products make one of FP32 accuracy, which is promoted
    // In the rest a stage is 128 elements, and the weights are decoded in registers.
    dequant,     // to the type of 16-bit tokens, scaled
    int4_fp8,    // INT4 to FP8, exactly; the scales wait for the promotion
    int4_bf16x3  // INT4 to BF16, likewise, against FP32 tokens that come as three BF16 parts
  };

  enum Source : uint8_t {
    matrices,            // whose K is contiguous
    windows,             // the tokens are a convolution's, gathered by TMA
    transposed_weights,  // their N is contiguous
    transposed           // so is the tokens' M, and groups divide K
  };

  Family family;
  Loop loop;
  int warpgroups;  // consumer warpgroups, each with its own rows
  int mma_tiles;   // for each of them
  int columns;
  int ctas_per_sm = 1;  // CTAs that an SM has registers for
  bool swap_ab = family == streaming || loop >= dequant;
  Source source = matrices;
  // Sets of those warpgroups, which take the stages in turn. One warp alone cannot keep its scheduler busy.
  int k_slices = 1;
  bool spare = false;  // it only fills the waves of dense products with many tokens

  constexpr int consumers() const { return warpgroups * k_slices; }
  constexpr int rows() const { return warpgroups * mma_tiles * kMmaRows; }
  constexpr int block_m() const { return swap_ab ? columns : rows(); }
  constexpr int block_n() const { return swap_ab ? rows() : columns; }
  constexpr int threads() const { return (consumers() + 1) * 128; }
  // For fp8_group weights, under tokens with no block scales.
  constexpr bool scales_weight_rows() const { return loop == promoted && family == tiled && swap_ab; }
  constexpr bool dequantizes() const { return loop >= dequant; }
  constexpr bool multiplies_int8() const {
    return loop == direct && source == matrices && (columns == 8 || columns % 16 == 0);
  }
  // With more tokens it is quicker to widen them once, in a launch of their own, than in every CTA.
  constexpr bool may_upcast() const { return loop == dequant && columns == 8; }

  // A stage's tokens come as this many boxes, each with 128 bytes of K.
  constexpr int token_boxes() const { return loop == dequant ? 2 : loop == int4_bf16x3 ? 2 * kFp32Parts : 1; }
  constexpr int token_bytes() const { return token_boxes() * block_m() * kStageBytes; }

  // A loop's own shared memory: each warpgroup's copy of what TF32 leaves of its rows and of the columns, or
  // each warp's copy of a stage's token scales in FP32.
  constexpr int scratch_bytes() const {
    if (loop == microscaled) return consumers() * 4 * 16 * (columns < 16 ? 16 : columns);
    return loop == fp32 ? warpgroups * (kMmaRows + columns) * kStageBytes : 0;
  }

  // Registers of a thread. The consumers can take those that the producers give up.
  constexpr int other_registers() const {
    return dequantizes() ? 56 + 12 * mma_tiles : 36 + (loop == microscaled ? columns / 4 : 0);
  }  // beside the sums
  constexpr int entry_registers() const { return 65536 / (threads() * ctas_per_sm) / 8 * 8; }
  constexpr int producer_registers() const {
    return threads() * ctas_per_sm <= 384 || consumers() == 1 ? 40 : 32;
  }
  constexpr int consumer_registers() const {
    return (entry_registers() * (consumers() + 1) - producer_registers()) / consumers() / 8 * 8;
  }

  // Whether a tile's narrowed results can wait in registers while the next tile is summed.
  constexpr bool defers_stores() const {
    return family == tiled && (loop == direct || loop == dequant) &&
           mma_tiles * columns * 3 / 4 + other_registers() <= consumer_registers();
  }

  // Block scales that do not come with the elements. A plane has four stages' words for each token that has
  // some, and then for the weights: for each row, or for the one block that the tile lies in.
  constexpr int a_block_scales() const {
    return (loop == promoted && !scales_weight_rows()) || loop == microscaled ? block_m() : 0;
  }
  constexpr int w_block_scales() const {
    if (loop == promoted) return scales_weight_rows() ? block_n() : 1;
    return loop == microscaled || (loop == dequant && family == streaming) ? block_n() : 0;
  }
  constexpr int scale_plane_bytes() const { return (a_block_scales() + w_block_scales()) * 16; }
  // Or else the rows' scales of a whole chunk make one box for TMA, in as many bytes.
  constexpr bool tma_block_scales() const {
    return loop == promoted && family == tiled && source == matrices;
  }
};

namespace detail {
using enum HopperKernel::Family;
using enum HopperKernel::Loop;
using enum HopperKernel::Source;

constexpr HopperKernel in_slices(int k_slices, HopperKernel kernel) {
  kernel.k_slices = k_slices;
  return kernel;
}

constexpr HopperKernel spare(HopperKernel kernel) {
  kernel.spare = true;
  return kernel;
}

// clang-format off
inline constexpr auto kKernels = std::to_array<HopperKernel>({
    // family, loop, groups, slabs, columns, residents, weights on the rows, source
    {streaming, direct, 1, 1, 8, 4},             {streaming, direct, 2, 1, 8, 2},
    {streaming, direct, 1, 1, 16, 4},            {streaming, direct, 2, 1, 16, 2},
    {streaming, direct, 1, 1, 32, 4},            {streaming, direct, 2, 1, 32, 2},
    {streaming, direct, 1, 1, 64, 3},            {streaming, direct, 2, 1, 64, 2},
    {streaming, direct, 1, 1, 48, 3},            {streaming, direct, 1, 1, 80, 2},
    {streaming, direct, 1, 1, 96, 2},            {streaming, direct, 2, 1, 96},
    {streaming, direct, 1, 1, 112, 2},           {streaming, direct, 2, 1, 112},
    {streaming, direct, 1, 1, 128, 2},           {streaming, direct, 2, 1, 128},
    {streaming, direct, 2, 1, 144},              {streaming, direct, 3, 1, 144},
    {streaming, direct, 1, 1, 160},              {streaming, direct, 2, 1, 160},
    {streaming, direct, 1, 1, 176},              {streaming, direct, 2, 1, 176},
    {streaming, direct, 1, 1, 192},              {streaming, direct, 2, 1, 192},
    {streaming, direct, 1, 1, 112, 2, false},    {streaming, direct, 2, 1, 160, 1, false},
    {streaming, direct, 3, 1, 128},

    {streaming, promoted, 1, 1, 16, 4},          {streaming, promoted, 2, 1, 16, 2},
    {streaming, promoted, 1, 1, 32, 3},          {streaming, promoted, 2, 1, 32, 2},
    // From 64 tokens on they take the rows, where a thread needs only two of their block scales.
    {streaming, promoted, 1, 1, 64, 2, false},   {streaming, promoted, 1, 1, 128, 2, false},
    {streaming, promoted, 2, 1, 64, 2, false},
    in_slices(2, {streaming, promoted, 1, 1, 16, 2}),
    in_slices(2, {streaming, promoted, 1, 1, 64, 1, false}),

    // Tiles of several areas, so that one of them fills whole waves.
    {tiled, direct, 2, 1, 96},                   {tiled, direct, 2, 1, 128},
    {tiled, direct, 2, 1, 144},                  {tiled, direct, 2, 1, 176},
    {tiled, direct, 2, 1, 208},                  {tiled, direct, 2, 1, 224},
    {tiled, direct, 2, 1, 256},                  {tiled, direct, 3, 1, 112},
    {tiled, direct, 2, 2, 176},                  {tiled, direct, 2, 1, 160, 1, true},
    {tiled, direct, 2, 1, 208, 1, true},         {tiled, direct, 2, 1, 240, 1, true},
    {tiled, direct, 2, 2, 144, 1, true},         {tiled, direct, 2, 2, 160, 1, true},
    {tiled, direct, 3, 1, 160, 1, true},

    spare({streaming, direct, 1, 1, 88}),               spare({streaming, direct, 1, 1, 104}),
    spare({streaming, direct, 2, 1, 72}),               spare({streaming, direct, 2, 1, 88}),
    spare({streaming, direct, 2, 1, 104}),              spare({streaming, direct, 2, 1, 120}),
    spare({streaming, direct, 2, 1, 136}),              spare({streaming, direct, 2, 1, 152}),
    spare({streaming, direct, 3, 1, 72}),               spare({streaming, direct, 3, 1, 80}),
    spare({streaming, direct, 3, 1, 88}),               spare({streaming, direct, 3, 1, 104}),
    spare({streaming, direct, 3, 1, 112}),              spare({streaming, direct, 3, 1, 176}),
    spare({streaming, direct, 1, 1, 80, 1, false}),     spare({streaming, direct, 1, 1, 96, 1, false}),
    spare({streaming, direct, 1, 1, 144, 1, false}),    spare({streaming, direct, 2, 1, 80, 1, false}),
    spare({streaming, direct, 2, 1, 112, 1, false}),    spare({streaming, direct, 3, 1, 80, 1, false}),
    spare({streaming, direct, 3, 1, 144, 1, false}),    spare({streaming, direct, 3, 1, 160, 1, false}),
    spare({tiled, direct, 2, 1, 240}),                  spare({tiled, direct, 3, 1, 176}),
    spare({tiled, direct, 2, 2, 144}),                  spare({tiled, direct, 2, 2, 160}),
    spare({tiled, direct, 2, 1, 184, 1, true}),         spare({tiled, direct, 3, 1, 120, 1, true}),
    spare({tiled, direct, 3, 1, 136, 1, true}),         spare({tiled, direct, 3, 1, 152, 1, true}),
    spare({tiled, direct, 3, 1, 168, 1, true}),         spare({tiled, direct, 3, 1, 184, 1, true}),
    spare({tiled, direct, 3, 1, 200, 1, true}),
    spare({tiled, direct, 2, 2, 96, 1, true}),          spare({tiled, direct, 2, 2, 112, 1, true}),
    spare({tiled, direct, 2, 2, 136, 1, true}),         spare({tiled, direct, 2, 2, 168, 1, true}),

    {tiled, promoted, 2, 1, 128},                {tiled, promoted, 3, 1, 112},
    {tiled, promoted, 3, 1, 128},                {tiled, promoted, 2, 2, 128},
    {tiled, promoted, 2, 2, 128, 1, true},       {tiled, promoted, 3, 1, 128, 1, true},

    {streaming, microscaled, 1, 1, 16, 3},       {streaming, microscaled, 2, 1, 16, 2},
    {streaming, microscaled, 1, 1, 32, 3},       {streaming, microscaled, 1, 1, 64, 2},
    in_slices(2, {streaming, microscaled, 1, 1, 8, 2}),
    in_slices(2, {streaming, microscaled, 1, 1, 16, 2}),
    in_slices(2, {streaming, microscaled, 1, 1, 64}),

    {streaming, dequant, 1, 1, 8, 3},            {streaming, dequant, 2, 1, 8, 2},
    {streaming, dequant, 1, 1, 16, 3},           {streaming, dequant, 2, 1, 16, 2},
    {streaming, dequant, 1, 1, 32, 3},           {streaming, dequant, 2, 1, 32, 2},
    {streaming, dequant, 1, 1, 64, 2},           {streaming, dequant, 2, 1, 64, 2},
    {streaming, dequant, 4, 1, 64},              {streaming, dequant, 2, 1, 96},
    {streaming, dequant, 1, 1, 128, 2},          {streaming, dequant, 2, 1, 128},
    {streaming, dequant, 2, 1, 104},             {streaming, dequant, 2, 1, 112},
    {streaming, dequant, 2, 1, 120},             {streaming, dequant, 2, 1, 144},
    {streaming, dequant, 2, 1, 160},             {streaming, dequant, 2, 1, 208},
    {streaming, dequant, 2, 1, 224},             {streaming, dequant, 2, 1, 176},
    {streaming, dequant, 2, 1, 88},
    in_slices(2, {streaming, dequant, 1, 1, 8, 2}),   in_slices(3, {streaming, dequant, 1, 1, 8, 2}),
    in_slices(2, {streaming, dequant, 1, 1, 16, 2}),  in_slices(3, {streaming, dequant, 1, 1, 16, 2}),
    in_slices(2, {streaming, dequant, 1, 1, 32, 2}),  in_slices(2, {streaming, dequant, 1, 1, 48, 2}),
    in_slices(2, {streaming, dequant, 1, 1, 64, 2}),  in_slices(2, {streaming, dequant, 1, 1, 96}),
    in_slices(2, {streaming, dequant, 1, 1, 128}),    in_slices(2, {streaming, dequant, 1, 1, 160}),
    {tiled, dequant, 2, 2, 128},                 {tiled, dequant, 2, 1, 192},
    {tiled, dequant, 3, 1, 160},

    {streaming, int4_fp8, 2, 1, 16, 2},
    {streaming, int4_fp8, 1, 1, 32, 3},       {streaming, int4_fp8, 2, 1, 32, 2},
    {streaming, int4_fp8, 1, 1, 64, 2},       {streaming, int4_fp8, 2, 1, 64},
    {streaming, int4_fp8, 2, 1, 128},
    in_slices(3, {streaming, int4_fp8, 1, 1, 8, 2}),
    in_slices(2, {streaming, int4_fp8, 1, 1, 16, 2}),
    in_slices(2, {streaming, int4_fp8, 1, 1, 64}),
    {tiled, int4_fp8, 2, 1, 192},             {tiled, int4_fp8, 2, 1, 256},

    {streaming, int4_bf16x3, 1, 1, 16, 2},     {streaming, int4_bf16x3, 2, 1, 64},

    {streaming, fp32, 1, 1, 16, 3},              {streaming, fp32, 1, 1, 64, 2},
    {tiled, fp32, 2, 1, 128},

    {streaming, direct, 1, 1, 32, 3, false, windows},   {streaming, promoted, 1, 1, 32, 3, false, windows},
    {streaming, direct, 1, 1, 64, 3, false, windows},   {streaming, promoted, 1, 1, 64, 2, false, windows},
    {streaming, direct, 1, 1, 128, 2, false, windows},  {streaming, promoted, 1, 1, 128, 2, false, windows},
    {streaming, direct, 2, 1, 128, 1, false, windows},  {streaming, promoted, 2, 1, 128, 1, false, windows},
    {tiled, direct, 2, 2, 16, 1, false, windows},       {tiled, promoted, 2, 2, 16, 1, false, windows},
    {tiled, direct, 2, 2, 96, 1, false, windows},       {tiled, promoted, 2, 2, 96, 1, false, windows},
    {tiled, direct, 2, 1, 256, 1, true, windows},       {tiled, promoted, 2, 2, 128, 1, false, windows},
    {tiled, direct, 2, 1, 256, 1, false, windows},      {tiled, promoted, 3, 1, 128, 1, false, windows},

    {tiled, direct, 2, 1, 256, 1, false, transposed_weights},
    {tiled, direct, 2, 1, 256, 1, false, transposed},
});
// clang-format on
}  // namespace detail

inline constexpr auto kHopperKernels = detail::kKernels;

}  // namespace lowmm::planning
