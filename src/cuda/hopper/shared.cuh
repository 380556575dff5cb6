// A CTA's shared memory, and the rings of mbarriers through which producers hand it to consumers.
#pragma once

#include <cstdint>

#include "cuda/hopper/params.hpp"
#include "cuda/hopper/staging.hpp"
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/tma.cuh"
#include "cuda/shared_memory.cuh"

namespace lowmm::cuda::hopper {

// The mbarriers come in pairs, "full" and then "empty". These are the pairs' numbers.
inline constexpr int kBlockScalePairs = 0;    // two chunks of block scales
inline constexpr int kHaloPairs = 0;          // or two halos
inline constexpr int kEpilogueScalePair = 2;  // a tile's coordinates, scales and bias
inline constexpr int kEpiloguePair = 3;       // full: all split-K partials are here; empty: the ring is read

inline constexpr int kStagePairs = 4;
static_assert((kStagePairs + planning::kMaxStages) * 16 <= planning::kBarrierBytes);

// One role's position in a ring of slots.
class Ring {
 public:
  __device__ Ring(const Params& params, int first_pair, int slots, int first_slot = 0)
      : barriers_(shared_address(params.shared.barriers + 16 * first_pair)),
        slots_(slots),
        slot_(first_slot) {}

  __device__ int slot() const { return slot_; }
  __device__ uint32_t full() const { return barriers_ + 16 * slot_; }
  __device__ uint32_t empty() const { return full() + 8; }

  __device__ bool is_full() const { return ptx::barrier_test(full(), lap_); }
  __device__ void wait_full() const { ptx::barrier_wait(full(), lap_); }
  __device__ void wait_full_in_cluster() const { ptx::barrier_wait_in_cluster(full(), lap_); }
  // Returns at once on the ring's first lap.
  __device__ void wait_empty() const { ptx::barrier_wait_in_cluster(empty(), lap_ ^ 1U); }

  template <int kStride = 1>
  __device__ void advance() {
    slot_ += kStride;
    if (slot_ >= slots_) {
      slot_ = kStride == 1 ? 0 : slot_ - slots_;
      lap_ ^= 1U;
    }
  }

 private:
  uint32_t barriers_;
  int slots_;
  int slot_;
  uint32_t lap_ = 0;
};

// Tells the compiler that all lanes hold this value, so that it can live in a uniform register.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(~0U, value, 0); }

// A consumer thread's coordinates.
struct Consumer {
  int k_slice;
  int warpgroup;  // in its K slice
  int warp;       // in its warpgroup
  int lane;

  __device__ int index() const { return 4 * warpgroup + warp; }  // of the warp in its K slice
  template <class T>
  __device__ int number() const {
    return k_slice * T::kSliceWarps + index();
  }

  template <class T>
  __device__ int mma_row(int mma) const {
    return (warpgroup * T::kMmaTiles + mma) * planning::kMmaRows;
  }

  // The thread's accumulators lie in this row of the tile and in the one 8 below.
  template <class T>
  __device__ int row(int mma) const {
    return mma_row<T>(mma) + warp * 16 + lane / 4;
  }
  __device__ int column(int unit) const { return unit * 8 + lane % 4 * 2; }
};

__device__ __forceinline__ int staging_offset(const Params& params, const Consumer& self, int buffer) {
  return params.shared.epilogue + (self.warpgroup * params.staging + buffer) * planning::kStagingBufferBytes;
}

// Where a token of a tile lies in the output, and in its addend.
template <class T>
__device__ __forceinline__ TokenPlace place_of(const Params& params, const Work& work, int token) {
  const core::MutableArray& out = params.out.values;
  if constexpr (T::kHalo) return params.halo.place_of<T::kBlockM>(token, out.row_stride);
  return {work.batch * out.batch_stride + token * out.row_stride, 8 * out.row_stride, work.end - token};
}

// The row of W at which a run of a gated tile starts. `row` counts as the tiles do, through runs of both
// kinds.
template <class T>
__device__ __forceinline__ int gated_row(const Params& params, int row) {
  const auto run = static_cast<uint32_t>(row) / T::kWeightRun;
  return static_cast<int>(run / 2 * T::kWeightRun + run % 2 * (params.n >> 1));
}

// INT8 accumulators lie in the bits of floats. The epilogue converts them after the split-K reduction.
template <class T>
__device__ __forceinline__ bool acc_is_integer(const Params& params) {
  return T::kMultipliesInt8 && params.mma_type == ptx::MmaType::i8;
}

// A convolution whose filter is A has a bias for each row, and no scales. It lies in place of the token
// scales.
template <class T>
__device__ __forceinline__ bool has_token_bias(const Params& params) {
  return T::kSource == planning::HopperKernel::transposed_weights && params.bias.row_stride != 0;
}

// Byte offsets of the scales and the bias that the epilogue applies.
template <class T>
struct EpilogueScales {
  __device__ explicit EpilogueScales(const Params& params)
      : token_scales(params.shared.epilogue_scales),
        weight_scales(token_scales + 4 * T::kBlockM),
        bias(weight_scales + 4 * T::kBlockN) {}

  int token_scales;
  int weight_scales;
  int bias;
};

// The byte offset of a stage's block scales, which lie 16 bytes apart: each token's, then the weights'. With
// kTmaBlockScales it is the first row's.
template <class T>
__device__ __forceinline__ int block_scales_offset(const Params& params, int slot, int stage) {
  if (T::kTmaBlockScales) return params.shared.block_scales + slot * T::kRows * kBoxedScalePitch + 4 * stage;
  return params.shared.block_scales + (2 * slot + (stage >> 2)) * T::kScalePlaneBytes + 4 * (stage & 3);
}

// The same for the weights. With TMA boxes of token scales, each stage's one weight scale follows both boxes.
template <class T>
__device__ __forceinline__ int w_block_scales_offset(const Params& params, int slot, int stage) {
  if (T::kTmaBlockScales && !T::kSwapAB)
    return params.shared.block_scales + (2 * T::kRows + slot) * kBoxedScalePitch + 4 * stage;
  return block_scales_offset<T>(params, slot, stage) + 16 * T::kABlockScales;
}

// From a gated tile's block scale for its gate rows to that for its up rows.
template <class T>
inline constexpr int kUpScaleBytes = T::kTmaBlockScales ? 2 * kBoxedScalePitch : 16;

// The consumer warps initialize the mbarriers, and the 1s and 0s that stand for absent scales and bias.
template <class T>
__device__ __forceinline__ void set_up_shared(const Params& params, int warp) {
  // One warp's lanes would initialize mbarriers serially, so the warps share them out.
  if (ptx::elect_one()) {
#pragma unroll 1
    for (int pair = warp; pair < kStagePairs + params.stages; pair += T::kWarps) {
      int fillers = T::kHalo || (T::kMayUpcast && params.upcasts) ? 1
                    : T::kMayGather && params.gathers             ? 1 + 32
                                                                  : 2;
      int emptiers = T::kSliceWarps * params.scheduler.sharers();
      if (T::kHalo && pair < kHaloPairs + 2) {
        emptiers = T::kWarps;
      } else if (pair < kStagePairs) {
        fillers = 32 * (pair == kEpiloguePair ? T::kWarps : 1);
        emptiers = T::kWarps * (pair == kEpiloguePair ? 31 + params.scheduler.split_k.value() : 32);
      }
      const Ring ring(params, pair, 1);
      ptx::barrier_init(ring.full(), fillers);
      ptx::barrier_init(ring.empty(), emptiers);
    }
    ptx::barrier_init_fence();
  }
  const int bias = EpilogueScales<T>(params).bias;
#pragma unroll 1
  for (int at = params.shared.block_scales + 16 * static_cast<int>(threadIdx.x); at < params.shared.work;
       at += 16 * 32 * T::kWarps) {
    const float value = at < bias ? 1.0F : 0.0F;
    shared_at<float4>(at) = {value, value, value, value};
  }
  if (T::kTmaBlockScales && params.has_block_scale_map) ptx::fence_async_proxy();
}

}  // namespace lowmm::cuda::hopper
