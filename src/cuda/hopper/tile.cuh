// A row of the kernel list as compile-time constants, with the registers that follow from it.
#pragma once

#include <algorithm>

#include "plan/hopper_kernels.hpp"

namespace lowmm::cuda::hopper {

template <int kIndex>
struct Tile {
  static constexpr planning::HopperKernel kConfig = planning::kHopperKernels[kIndex];

  static constexpr bool kStreaming = kConfig.family == planning::HopperKernel::streaming;
  static constexpr bool kPromoted = kConfig.sums == planning::HopperKernel::promoted;
  static constexpr bool kWeightsOnRows = kConfig.weights_on_rows;
  static constexpr int kGroups = kConfig.groups;
  static constexpr int kWarps = 4 * kGroups;  // consumers
  static constexpr int kSlabs = kConfig.slabs;
  static constexpr int kRows = kConfig.rows();
  static constexpr int kColumns = kConfig.columns;
  static constexpr int kTokens = kConfig.tokens();
  static constexpr int kWeights = kConfig.weights();
  static constexpr int kThreads = kConfig.threads();
  static constexpr int kResidents = kConfig.residents;
  static constexpr int kStageBytes = kConfig.stage_bytes();
  static constexpr int kFactorPlaneBytes = kConfig.factor_plane_bytes();

  // A thread's sums: for each 8 columns, two adjacent ones in row lane / 4, then two in the row 8 below.
  static constexpr int kUnits = kColumns / 8;
  using Slab = float[kColumns / 2];
  using Sums = Slab[kSlabs];

  static constexpr int kOtherRegisters = planning::HopperKernel::kOtherRegisters;
  static constexpr int kProducerRegisters = kConfig.producer_registers();
  static constexpr int kConsumerRegisters = kConfig.consumer_registers();
  static constexpr bool kDefersStores = kConfig.defers_stores();

  // Promoted stages in flight, each with scratch sums of its own.
  static constexpr int kInFlight =
      kSlabs == 1 && 3 * kColumns / 2 + kOtherRegisters <= kConsumerRegisters ? 2 : 1;
  static constexpr int kSumRegisters = (kSlabs + (kPromoted ? kInFlight : 0)) * kColumns / 2;

  static constexpr int kHeldRegisters = kDefersStores ? kSlabs * kColumns / 4 : 0;
  static constexpr bool kTradesRegisters = kSumRegisters + kHeldRegisters + kOtherRegisters >
                                           kConfig.entry_registers();
};

template <int kCount>
__device__ __forceinline__ float4 unit_of(const float (&slab)[kCount], int unit) {
  return {slab[4 * unit], slab[4 * unit + 1], slab[4 * unit + 2], slab[4 * unit + 3]};
}

}  // namespace lowmm::cuda::hopper
