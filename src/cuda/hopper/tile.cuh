// A row of the kernel list as compile-time constants, with the registers that follow from it.
#pragma once

#include <algorithm>

#include "plan/hopper_kernels.hpp"

namespace lowmm::cuda::hopper {

template <int kIndex>
struct Tile {
  static constexpr planning::HopperKernel kConfig = planning::kHopperKernels[kIndex];

  static constexpr bool kStreaming = kConfig.family == planning::HopperKernel::streaming;
  static constexpr planning::HopperKernel::Loop kLoop = kConfig.loop;
  static constexpr bool kPromoted = kLoop == planning::HopperKernel::promoted;
  static constexpr bool kScalesWeightRows = kConfig.scales_weight_rows();
  static constexpr bool kDecodes = kConfig.decodes();
  static constexpr bool kMultipliesInt8 = kConfig.multiplies_int8();
  static constexpr bool kMayWiden = kConfig.may_widen();
  static constexpr planning::HopperKernel::Source kSource = kConfig.source;
  static constexpr bool kWindows = kSource == planning::HopperKernel::windows;
  static constexpr bool kGroupsDivideK = kSource == planning::HopperKernel::transposed;
  static constexpr bool kTransposedTokens = kGroupsDivideK;
  static constexpr bool kTransposedWeights = kSource >= planning::HopperKernel::transposed_weights;
  static constexpr bool kWeightsOnRows = kConfig.weights_on_rows;
  static constexpr int kGroups = kConfig.groups;
  static constexpr int kTeams = kConfig.teams;
  static constexpr int kTeamWarps = 4 * kGroups;
  static constexpr int kWarps = kTeams * kTeamWarps;  // consumers
  static constexpr int kSlabs = kConfig.slabs;
  static constexpr int kRows = kConfig.rows();
  static constexpr int kColumns = kConfig.columns;
  static constexpr int kTokens = kConfig.tokens();
  static constexpr int kWeights = kConfig.weights();
  static_assert(kWeights % 16 == 0, "a stage's weights are counted in sixteens");
  static constexpr int kThreads = kConfig.threads();
  static constexpr int kResidents = kConfig.residents;
  static constexpr int kTokenBoxes = kConfig.token_boxes();
  static constexpr int kTokenFactors = kConfig.token_factors();
  static constexpr int kWeightFactors = kConfig.weight_factors();

  static constexpr int kScratchBytes = kConfig.scratch_bytes();
  static constexpr bool kBoxesFactors = kConfig.boxes_factors();
  static constexpr int kFactorPlaneBytes = kConfig.factor_plane_bytes();

  // A slot of the ring holds the MMA's rows and then its columns, or only the columns if the rows are
  // decoded.
  static constexpr int kColumnsAt = kDecodes ? 0 : kRows * planning::kStageBytes;
  static constexpr int kSlotBytes = kColumnsAt + kTokenBoxes * kColumns * planning::kStageBytes;

  // A thread's sums: for each 8 columns, two adjacent ones in row lane / 4, then two in the row 8 below.
  static constexpr int kUnits = kColumns / 8;
  using Slab = float[kColumns / 2];
  using Sums = Slab[kSlabs];

  static constexpr int kOtherRegisters = kConfig.other_registers();
  static constexpr int kProducerRegisters = kConfig.producer_registers();
  static constexpr int kConsumerRegisters = kConfig.consumer_registers();
  // A group's last tile may leave a warpgroup without rows, and then the others have the tensor cores to
  // themselves.
  static constexpr bool kSkipsRows = !kStreaming && !kWeightsOnRows &&
                                     kLoop == planning::HopperKernel::direct &&
                                     kSource == planning::HopperKernel::matrices;
  static constexpr bool kDefersStores = kConfig.defers_stores();

  // Promoted stages in flight, each with scratch sums of its own.
  static constexpr int kInFlight =
      kSlabs == 1 && 3 * kColumns / 2 + kOtherRegisters <= kConsumerRegisters ? 2 : 1;
  // The same for the four blocks of a microscaled stage.
  static constexpr int kBlocksInFlight = kColumns <= 16 ? 4 : 2;

  // Decoded fragments that are multiplied together. A thread holds two such batches.
  static constexpr int kFragmentBatch =
      kConsumerRegisters - kSlabs * kColumns * (kDefersStores ? 3 : 2) / 4 >= kOtherRegisters + 16 ? 4 : 2;

  static constexpr bool kDecodesAhead = kColumns >= 64 && kColumns + 56 <= kConsumerRegisters;
  // Or else wide sums are promoted in two halves, which share the decoding.
  static constexpr int kHalves = kColumns >= 192 ? 2 : 1;

  static constexpr int scratch_slabs() {
    using enum planning::HopperKernel::Loop;
    if (kLoop == direct || kLoop == decoded) return 0;
    if (kLoop == microscaled) return kBlocksInFlight;
    return kPromoted ? kInFlight : 1;
  }
  static constexpr int kSumRegisters = (kSlabs + scratch_slabs()) * kColumns / 2;

  static constexpr int kHeldRegisters = kDefersStores ? kSlabs * kColumns / 4 : 0;
  static constexpr int kWelcomeRegisters = kDecodes || kSkipsRows        ? 16
                                           : kWindows && kColumns >= 128 ? 72
                                                                         : 0;  // beyond the need
  static constexpr bool kTradesRegisters = kSumRegisters + kHeldRegisters + kOtherRegisters +
                                               kWelcomeRegisters >
                                           kConfig.entry_registers();
};

template <int kCount>
__device__ __forceinline__ float4 unit_of(const float (&slab)[kCount], int unit) {
  return {slab[4 * unit], slab[4 * unit + 1], slab[4 * unit + 2], slab[4 * unit + 3]};
}

}  // namespace lowmm::cuda::hopper
