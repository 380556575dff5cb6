// A row of a family's table as compile-time constants, with the registers that follow from it.
#pragma once

#include <algorithm>

#include "plan/hopper_kernel.hpp"

namespace lowmm::cuda::hopper {

template <class Family, int kRow, int kOwnVariant>
struct Tile {
  static constexpr planning::HopperKernel kConfig = Family::kKernels[kRow];
  static constexpr bool kHasVariants = kConfig.has_variants();
  static constexpr int kVariant = kOwnVariant;  // its Dequantizer
  using Loop = typename Family::template Loop<Tile>;

  static constexpr bool kStreaming = kConfig.scheduling == planning::HopperKernel::streaming;
  static constexpr planning::HopperKernel::Loop kLoop = kConfig.loop;
  static constexpr bool kPromoted = kLoop == planning::HopperKernel::promoted;
  static constexpr bool kScalesWeightRows = kConfig.scales_weight_rows();
  static constexpr bool kScalesBoth = kConfig.scales_both;
  static constexpr bool kDequantizes = kConfig.dequantizes();
  // Whether consumers read the ring with ordinary loads, and not only through wgmma.
  static constexpr bool kLoadsFromRing = kDequantizes || kLoop == planning::HopperKernel::fp32;
  static constexpr bool kMayUseMmaSync = kConfig.may_use_mma_sync();
  static constexpr bool kMayMulticast = kConfig.may_multicast();
  static constexpr bool kMultipliesInt8 = kConfig.multiplies_int8();
  static constexpr bool kMayUpcast = kConfig.may_upcast();
  static constexpr bool kMayGather = kConfig.may_gather();
  static constexpr planning::HopperKernel::Source kSource = kConfig.source;
  static constexpr bool kWindows = kSource == planning::HopperKernel::windows;
  static constexpr bool kHalo = kSource == planning::HopperKernel::halo;
  static constexpr bool kConvolves = kWindows || kHalo;
  static constexpr int kHaloBytes = kConfig.halo_bytes();
  static constexpr bool kSpans = kSource == planning::HopperKernel::spans;
  static constexpr bool kTransposedTokens = kSource == planning::HopperKernel::transposed;
  static constexpr bool kGroupsDivideK = kSpans || kTransposedTokens;
  static constexpr bool kTransposedWeights = kSource >= planning::HopperKernel::transposed_weights;
  static constexpr bool kActivates = kConfig.ending != planning::HopperKernel::plain;
  static constexpr bool kGated = kConfig.ending == planning::HopperKernel::gated;
  static constexpr bool kHoldsPairs = kConfig.holds_pairs();
  static constexpr int kWeightRun = kConfig.weight_run();
  static constexpr bool kSwapAB = kConfig.swap_ab;
  static constexpr int kWarpgroups = kConfig.warpgroups();
  static constexpr int kKSlices = kConfig.k_slices;
  static constexpr int kSliceWarps = 4 * kWarpgroups;
  static constexpr int kWarps = kKSlices * kSliceWarps;  // consumer warps
  static constexpr int kMmaTiles = kConfig.mma_tiles;
  static constexpr int kRows = kConfig.rows();
  static constexpr int kColumns = kConfig.columns();
  static constexpr int kBlockM = kConfig.block_m;
  static constexpr int kBlockN = kConfig.block_n;
  static_assert(kBlockN % 16 == 0, "a stage's weights are counted in sixteens");
  static constexpr int kThreads = kConfig.threads();
  static constexpr int kCtasPerSm = kConfig.ctas_per_sm;
  static constexpr int kTokenBoxes = kConfig.token_boxes();
  static constexpr int kABlockScales = kConfig.a_block_scales();
  static constexpr int kWBlockScales = kConfig.w_block_scales();

  static constexpr int kScratchBytes = kConfig.scratch_bytes();
  static constexpr bool kTmaBlockScales = kConfig.tma_block_scales();
  static constexpr int kScalePlaneBytes = kConfig.scale_plane_bytes();

  // A slot of the ring holds the MMA's rows and then its columns, or only the columns if rows are
  // dequantized, or only the weights beside a halo.
  static constexpr int kColumnsAt = kDequantizes || kHalo ? 0 : kRows * planning::kStageBytes;
  static constexpr int kSlotBytes =
      kColumnsAt + (kHalo ? kBlockN : kTokenBoxes * kColumns) * planning::kStageBytes;

  // A thread's accumulators: for each 8 columns, two adjacent in row lane / 4, then two in the row 8 below.
  static constexpr int kUnits = kColumns / 8;
  using MmaAcc = float[kColumns / 2];
  using Acc = MmaAcc[kMmaTiles];

  static constexpr int kOtherRegisters = kConfig.other_registers();
  static constexpr int kProducerRegisters = kConfig.producer_registers();
  static constexpr int kConsumerRegisters = kConfig.consumer_registers();
  // A group's last tile may leave a warpgroup without rows, and then the others have the tensor cores to
  // themselves.
  static constexpr bool kSkipsRows = !kStreaming && !kSwapAB && kLoop == planning::HopperKernel::direct &&
                                     kSource == planning::HopperKernel::matrices;
  static constexpr bool kDefersStores = kConfig.defers_stores();

  // Promoted stages in flight, each with a scratch accumulator of its own.
  static constexpr int kInFlight =
      kMmaTiles == 1 && !kHalo && 3 * kColumns / 2 + kOtherRegisters <= kConsumerRegisters ? 2 : 1;
  // The same for the four blocks of a microscaled stage.
  static constexpr int kBlocksInFlight = kColumns <= 16 ? 4 : 2;

  // Dequantized fragments that are multiplied together. A thread holds two such batches.
  static constexpr int kFragmentBatch =
      kConsumerRegisters - kMmaTiles * kColumns * (kDefersStores ? 3 : 2) / 4 >= kOtherRegisters + 16 ? 4 : 2;

  static constexpr bool kDequantizesAhead = kColumns >= 64 && kColumns + 56 <= kConsumerRegisters;
  // Wide accumulators are instead promoted in two halves, which share the dequantization.
  static constexpr int kHalves = kColumns >= 192 ? 2 : 1;

  static constexpr int scratch_tiles() {
    using enum planning::HopperKernel::Loop;
    if (kLoop == direct || kLoop == dequant) return 0;
    if (kLoop == microscaled) return kBlocksInFlight;
    return kPromoted ? kInFlight : 1;
  }
  static constexpr int kAccRegisters = (kMmaTiles + scratch_tiles()) * kColumns / 2;

  static constexpr int kHeldRegisters = kDefersStores ? kMmaTiles * kColumns / 4 : 0;
  static constexpr int kWelcomeRegisters = kDequantizes || kSkipsRows ? 16
                                           : kConvolves && kColumns >= 96 + 32 * int{kWindows}
                                               ? 72
                                               : 0;  // beyond the need
  static constexpr bool kTradesRegisters = kAccRegisters + kHeldRegisters + kOtherRegisters +
                                               kWelcomeRegisters >
                                           kConfig.entry_registers();
};

// What the TMA store sees of a tile. Under a gated activation that has half the weights.
template <class T>
struct OutputTile : T {
  static constexpr int kMmaTiles = T::kConfig.outputs().mma_tiles;
  static constexpr int kUnits = T::kConfig.outputs().columns() / 8;
};

template <int kCount>
__device__ __forceinline__ float4 unit_of(const float (&mma)[kCount], int unit) {
  return {mma[4 * unit], mma[4 * unit + 1], mma[4 * unit + 2], mma[4 * unit + 3]};
}

template <int kCount>
__device__ __forceinline__ void set_unit(float (&mma)[kCount], int unit, float4 values) {
  mma[4 * unit] = values.x;
  mma[4 * unit + 1] = values.y;
  mma[4 * unit + 2] = values.z;
  mma[4 * unit + 3] = values.w;
}

}  // namespace lowmm::cuda::hopper
