// The compile-time configuration of one Hopper kernel. plan/kernels/ lists those that are built. The element
// types, the scales, the output type and split-K are left to run time.
#pragma once

#include <cstdint>
#include <span>

namespace lowmm::planning {

inline constexpr int kStageBytes = 128;      // of K, in each stage of the ring
inline constexpr int kScaleChunkStages = 8;  // stages whose block scales are loaded together
inline constexpr int kMmaRows = 64;          // of one wgmma
inline constexpr int kFp32Parts = 3;         // BF16 values that add up to an FP32 one
inline constexpr int kPatchWidth = 8;        // pixels across a halo kernel's tile: the rows of a swizzle atom
inline constexpr int kHaloRim = 2;           // what its halo adds, across and along
inline constexpr int kHaloWidth = kPatchWidth + kHaloRim;

struct HopperKernel {
  enum Scheduling : uint8_t {
    tiled,     // persistent CTAs, for large M
    streaming  // split-K inside a cluster, for small M
  };
  enum Loop : uint8_t {
    direct,       // the accumulator stays in the tensor core
    promoted,     // FP8: each stage is added to an FP32 accumulator, times its block scales
    microscaled,  // MXFP8: the same for each 32 elements
    fp32,         // 3xTF32, promoted
    // In the other loops a stage is 128 elements, and the weights are dequantized in registers.
    dequant,     // to the type of 16-bit activations, scaled
    int4_fp8,    // INT4 to FP8, exactly; the promotion applies the scales
    fp4_fp8,     // the same under tokens with block scales, and MXFP4 to FP8 under any FP8 tokens
    int4_bf16x3  // INT4 to BF16, likewise, against FP32 activations as three BF16 parts
  };
  enum Source : uint8_t {
    matrices,            // both operands are K-major
    spans,               // the same, and the groups divide K
    windows,             // A is a convolution's input, gathered by TMA's im2col mode
    halo,                // the same input, of which a pixel is loaded once for a frame's taps
    transposed_weights,  // W is N-major
    transposed           // A is M-major too, and the groups divide K
  };
  enum Ending : uint8_t {
    plain,
    activated,  // the epilogue applies an activation
    gated       // a gated one; the tile's weights are runs of gate rows, each followed by their up rows
  };

  Loop loop = direct;
  Scheduling scheduling = tiled;
  bool swap_ab = false;  // swap-AB: W takes the MMA's rows and A its columns, so block_m can be 8
  Source source = matrices;
  Ending ending = plain;
  bool wave_filler = false;  // listed only for dense GEMMs of large M, where its tile may fill the last wave
  bool scales_both = false;  // each row of A and each row of W has its own block scales

  int block_m = 0;
  int block_n = 0;
  int mma_tiles = 1;  // of 64 rows, for each consumer warpgroup
  // Split-K inside a CTA: sets of warpgroups that take the stages in turn. One warp alone cannot keep its
  // scheduler busy.
  int k_slices = 1;
  int ctas_per_sm = 1;  // that the registers are budgeted for

  friend constexpr bool operator==(const HopperKernel&, const HopperKernel&) = default;

  // The tile in the MMA's terms.
  constexpr int rows() const { return swap_ab ? block_n : block_m; }
  constexpr int columns() const { return swap_ab ? block_m : block_n; }

  // Whether a thread has the accumulators of a gate and of its up value. Otherwise they meet in the split-K
  // epilogue.
  constexpr bool holds_pairs() const { return !swap_ab || mma_tiles == 2; }
  constexpr int weight_run() const {
    return ending != gated ? block_n : swap_ab && mma_tiles == 2 ? kMmaRows : block_n / 2;
  }

  // The same tile, of the outputs.
  constexpr HopperKernel outputs() const {
    HopperKernel tile = *this;
    if (ending == gated) tile.block_n /= 2;
    if (ending == gated && swap_ab && mma_tiles == 2) tile.mma_tiles = 1;
    return tile;
  }

  constexpr int warpgroups() const { return rows() / (mma_tiles * kMmaRows); }  // consumers, in one K slice
  constexpr int consumers() const { return warpgroups() * k_slices; }
  constexpr int threads() const { return (consumers() + 1) * 128; }
  // Whether each weight row has its own block scales: fp8_group weights, under tokens with none.
  constexpr bool scales_weight_rows() const { return loop == promoted && scheduling == tiled && swap_ab; }
  constexpr bool may_multicast() const { return block_m >= 64; }
  constexpr bool dequantizes() const { return loop >= dequant; }
  // Whether each dequantizer has a kernel of its own. With all of them in one, a layer of few tokens takes 6%
  // longer.
  constexpr bool has_variants() const { return loop == dequant && block_m <= 64; }
  // Whether INT4 in groups may take mma.sync. A layer of 16 tokens is then 7% faster than by wgmma.
  constexpr bool may_use_mma_sync() const { return loop == dequant && columns() <= 16; }
  constexpr bool multiplies_int8() const {
    return loop == direct && source == matrices && (columns() == 8 || columns() % 16 == 0);
  }
  // With more tokens it is quicker to upcast them once, in a launch of their own, than in every CTA.
  constexpr bool may_upcast() const { return loop == dequant && columns() == 8; }

  // Whether a grouped GEMM's tokens may come from rows that lie anywhere, as an expert layer's first does.
  // One warp copies them, and keeps up only where each token meets 256 weights in 16 bits. For few tokens a
  // copy of the rows is faster.
  constexpr bool may_gather() const {
    return ending != plain && block_n == 256 && block_m > 16 && loop != promoted;
  }

  // A stage's tokens come as this many boxes, each with 128 bytes of K.
  constexpr int token_boxes() const { return loop == dequant ? 2 : loop == int4_bf16x3 ? 2 * kFp32Parts : 1; }
  constexpr int token_bytes() const { return source == halo ? 0 : token_boxes() * block_m * kStageBytes; }
  constexpr int halo_length() const { return block_m / kPatchWidth + kHaloRim; }
  constexpr int halo_bytes() const { return kHaloWidth * halo_length() * kStageBytes; }

  // A loop's own shared memory: each warpgroup's copy of what TF32 leaves of its rows and of the columns, or
  // each warp's copy of a stage's token scales in FP32, or two halos.
  constexpr int scratch_bytes() const {
    if (source == halo) return 2 * ((halo_bytes() + 1023) / 1024 * 1024);
    if (loop == microscaled) return consumers() * 4 * 16 * (columns() < 16 ? 16 : columns());
    return loop == fp32 ? warpgroups() * (kMmaRows + columns()) * kStageBytes : 0;
  }

  // Registers of a thread. With setmaxnreg the consumers can take those that the producers give up.
  constexpr int other_registers() const {
    return dequantizes() ? 56 + 12 * mma_tiles : 36 + (loop == microscaled ? columns() / 4 : 0);
  }  // beside the accumulators
  constexpr int entry_registers() const { return 65536 / (threads() * ctas_per_sm) / 8 * 8; }
  constexpr int producer_registers() const {
    return threads() * ctas_per_sm <= 384 || consumers() == 1 ? 40 : 32;
  }
  constexpr int consumer_registers() const {
    return (entry_registers() * (consumers() + 1) - producer_registers()) / consumers() / 8 * 8;
  }

  // Whether a tile's narrowed results can wait in registers during the next tile's main loop.
  constexpr bool defers_stores() const {
    return scheduling == tiled && ctas_per_sm == 1 && (loop == direct || loop == dequant) &&
           mma_tiles * columns() * 3 / 4 + other_registers() <= consumer_registers();
  }

  // Block scales that do not come with the elements. A plane has four stages' words for each token that has
  // some, and then for the weights: for each row, or for the one block that each run of them lies in.
  constexpr int a_block_scales() const {
    return (loop == promoted && !scales_weight_rows()) || loop == microscaled || loop == fp4_fp8 ? block_m
                                                                                                 : 0;
  }
  constexpr int w_block_scales() const {
    if (loop == promoted) return scales_weight_rows() || scales_both ? block_n : block_n / weight_run();
    return loop == microscaled || (loop == dequant && scheduling == streaming) ? block_n : 0;
  }
  constexpr int scale_plane_bytes() const { return (a_block_scales() + w_block_scales()) * 16; }
  // Whether, in place of planes, the rows' scales of a whole chunk make one TMA box of as many bytes.
  constexpr bool tma_block_scales() const {
    return loop == promoted && scheduling == tiled && source == matrices && !scales_both;
  }
};

// The kernels of all families.
std::span<const HopperKernel> hopper_kernels();

}  // namespace lowmm::planning
