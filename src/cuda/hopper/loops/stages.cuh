// The consumers' ends of the rings: stages of elements, and chunks of block scales.
#pragma once

#include <type_traits>

#include "cuda/hopper/loops/halo_reader.cuh"
#include "cuda/hopper/shared.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace lowmm::cuda::hopper {

inline constexpr int kRowUnits = planning::kStageBytes / 16;  // descriptors count 16 bytes

struct Stage {
  int slot;    // for release(). From kHaloShift on, it has HaloReader::Tap::frees
  uint32_t a;  // descriptors, of this warpgroup's first MMA tile and of the columns
  uint32_t b;
  int k_steps = 4;
};
inline constexpr int kHaloShift = 8;

template <class T>
class StageReader {
 public:
  __device__ StageReader(const Params& params, const CtaCoord& cta, const Consumer& self)
      : params_(params),
        first_row_(self.mma_row<T>(0)),
        ring_(params, kStagePairs, params.stages, self.k_slice),
        // Lane i frees a stage in the i-th of the CTAs that multicast to this one.
        releases_(self.lane < (T::kMayMulticast ? params.scheduler.sharers() : 1)),
        release_barriers_(Ring(params, kStagePairs, params.stages).empty()),
        halos_(params, self) {
    if constexpr (T::kMayMulticast) {
      release_barriers_ =
          ptx::in_cta(release_barriers_, params.scheduler.rank(0, 0, cta.part) + (releases_ ? self.lane : 0));
    }
  }

  __device__ __forceinline__ bool next_is_full() const { return ring_.is_full(); }

  // The descriptors are worked out a stage ahead, so that nothing stands between the wait and the wgmmas.
  __device__ __forceinline__ Stage take(bool known_full = false) {
    if (!known_full) ring_.wait_full();
    if constexpr (T::kMayGather) ptx::fence_async_proxy(params_.gathers);  // from cp.async to wgmma
    Stage stage = next_;
    if constexpr (kTakesTaps) {
      const auto tap = halos_.take();
      (T::kSwapAB ? stage.b : stage.a) = tap.descriptor + (T::kSwapAB ? 0 : first_row_ * row_units());
      stage.slot |= tap.frees << kHaloShift;
      stage.k_steps = tap.k_steps;
    }
    ring_.advance<T::kKSlices>();
    next_ = stage_at(ring_.slot());
    return stage;
  }

  // The warp's MMAs on the slot have completed. Its ordinary loads are ordered before the refill by a
  // release here, and by the proxy fence that the loader executes after its wait.
  __device__ __forceinline__ void release(int slot) const {
    if constexpr (kTakesTaps) {
      halos_.release(slot >> kHaloShift);
      slot &= (1 << kHaloShift) - 1;
    }
    if constexpr (T::kLoadsFromRing) __syncwarp();
    if constexpr (T::kMayMulticast && T::kLoadsFromRing) {
      ptx::barrier_release(release_barriers_ + 16 * slot, releases_, params_.scheduler.sharers() > 1);
    } else if constexpr (T::kMayMulticast) {
      if (releases_) ptx::barrier_arrive_in_cluster(release_barriers_ + 16 * slot);
    } else if (releases_) {
      ptx::barrier_arrive(release_barriers_ + 16 * slot);
    }
  }

  // The wgmmas of one MMA tile, for a stage whose operands are both in shared memory.
  template <ptx::MmaType kType, int kSteps = 4, class MmaAcc>
  __device__ __forceinline__ void multiply(MmaAcc& acc, const Stage& stage, int mma, bool add) const {
    constexpr int kTransposed = (is_transposed(true) ? 1 : 0) | (is_transposed(false) ? 2 : 0);
    const uint32_t a = stage.a + mma * planning::kMmaRows * row_units();
#pragma unroll
    for (int k = 0; k < kSteps; ++k)
      ptx::wgmma<kType, kTransposed>(acc, descriptor<true>(a, k), descriptor<false>(stage.b, k),
                                     add || k > 0);
  }

  // The same for kTiles MMA tiles from `mma` on, as one committed group. A branch within the group would
  // serialize it.
  template <ptx::MmaType kType, int kTiles, int kSteps = 4, class MmaAcc>
  __device__ __forceinline__ void start(MmaAcc* acc, const Stage& stage, int mma, bool add) const {
    if constexpr (kTakesTaps) {
      if (stage.k_steps == 3) return commit<kType, kTiles, 3>(acc, stage, mma, add);
      if (stage.k_steps < 3) return commit<kType, kTiles, 2>(acc, stage, mma, add);
    }
    commit<kType, kTiles, kSteps>(acc, stage, mma, add);
  }

  // In place of take(), for the promoted loop, which has no time between its wgmmas to find a tap or to
  // branch. Calls run(stage, its kSteps as a constant) for each tap of the next halo. That releases the
  // stage, and returns next_is_full() as it was while its last wgmmas ran.
  template <class Run>
  __device__ __forceinline__ void for_each_tap(bool& known_full, Run run) {
    static_assert(!T::kSwapAB);
    const auto halo = halos_.take_halo();
    const auto loop = [&](auto k_steps) {
      const uint32_t first = halo.descriptor + first_row_ * row_units();
      int shift = 0;
      int tap = 0;
#pragma unroll 1
      do {
        Stage stage = take(known_full);
        stage.a = first + shift;
        shift = halos_.shift_of(min(++tap, Halo::kMostTaps - 1));
        known_full = run(stage, k_steps);
      } while (tap < params_.halo.taps);
    };
    if (halo.k_steps == 4) {
      loop(std::integral_constant<int, 4>{});
    } else if (halo.k_steps == 3) {
      loop(std::integral_constant<int, 3>{});
    } else {
      loop(std::integral_constant<int, 2>{});
    }
    halos_.release(halo.frees);
  }

 private:
  static constexpr bool kTakesTaps = T::kHalo && !T::kPromoted;  // take() also finds the stage's tap

  template <ptx::MmaType kType, int kTiles, int kSteps, class MmaAcc>
  __device__ __forceinline__ void commit(MmaAcc* acc, const Stage& stage, int mma, bool add) const {
    ptx::wgmma_fence();
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) multiply<kType, kSteps>(acc[tile], stage, mma + tile, add);
    ptx::wgmma_commit();
  }

  __device__ static constexpr bool are_windows(bool rows) { return T::kWindows && rows != T::kSwapAB; }
  __device__ static constexpr bool are_halo(bool rows) { return T::kHalo && rows != T::kSwapAB; }
  __device__ static constexpr bool is_transposed(bool rows) {
    return rows == T::kSwapAB ? T::kTransposedWeights : T::kTransposedTokens;
  }

  __device__ int row_units() const {
    if (are_halo(true)) return kRowUnits * planning::kHaloWidth / planning::kPatchWidth;
    return are_windows(true) ? params_.windows.slice_bytes >> 4 : kRowUnits;
  }

  // The descriptor of the k-th 32 bytes of K, for the MMA's rows (kRows) or its columns.
  template <bool kRows>
  __device__ __forceinline__ ptx::Descriptor descriptor(uint32_t first, int k) const {
    if constexpr (are_windows(kRows)) return {first + params_.windows.steps[k], params_.windows.layout};
    if constexpr (are_halo(kRows)) return {first + 2 * k, HaloReader<T>::kLayout};
    // MN-major: the next 16 of K are 16 lines further, and the leading byte offset leads to the next box.
    if constexpr (is_transposed(kRows)) return {first + 16 * k * kRowUnits + ((64 * kRowUnits - 1) << 16)};
    return {first + 2 * k};
  }

  __device__ __forceinline__ Stage stage_at(int slot) const {
    const uint32_t tile = ptx::tile_descriptor(shared_address(0)) + slot * (T::kSlotBytes / 16);
    return {slot, tile + first_row_ * row_units(), tile + T::kColumnsAt / 16};
  }

  const Params& params_;
  int first_row_;
  Ring ring_;
  bool releases_;
  uint32_t release_barriers_;
  HaloReader<T> halos_;
  Stage next_ = stage_at(ring_.slot());
};

// Block scales come in the chunks that load_block_scales() brings.
template <class T>
class BlockScaleReader {
 public:
  __device__ BlockScaleReader(const Params& params, const CtaCoord& cta, const Consumer& self)
      : params_(params),
        ring_(params, kBlockScalePairs, 2),
        origin_(self.k_slice - (T::kKSlices - 1) * cta.steps.first) {}

  __device__ __forceinline__ void reach(int step, Steps steps) {
    const int stage = stage_of(step);
    const bool first = step == steps.first;
    if (!params_.has_block_scales || ((stage & (kChunk - 1)) >= T::kKSlices && !first)) return;
    // A K slice may have no stage in the first chunk.
    const bool skips = T::kKSlices > 1 && first && (stage ^ step) >= kChunk;
    if (skips) ring_.wait_full();
    if (!first || skips) free();
    ring_.wait_full();
  }

  __device__ __forceinline__ void finish() {
    if (params_.has_block_scales) free();
  }

  __device__ __forceinline__ int offset(int step) const {
    return block_scales_offset<T>(params_, ring_.slot(), stage_of(step) & (kChunk - 1));
  }

  __device__ __forceinline__ int weight_offset(int step) const {
    return w_block_scales_offset<T>(params_, ring_.slot(), stage_of(step) & (kChunk - 1));
  }

 private:
  static constexpr int kChunk = planning::kScaleChunkStages;

  // A main loop counts only its K slice's stages, from the first of the CTA.
  __device__ __forceinline__ int stage_of(int step) const {
    return T::kKSlices == 1 ? step : origin_ + step * T::kKSlices;
  }

  __device__ __forceinline__ void free() {
    ptx::barrier_arrive(ring_.empty());
    ring_.advance();
  }

  const Params& params_;
  Ring ring_;
  int origin_;
};

// Gives a main loop its tile's coordinates, which are otherwise first needed by the epilogue.
class TilePeeker {
 public:
  __device__ explicit TilePeeker(const Params& params)
      : params_(params), ring_(params, kEpilogueScalePair, 1) {}

  __device__ __forceinline__ Work next(bool wanted) {
    if (!wanted) return {};
    ring_.wait_full();
    ring_.advance();
    return shared_at<Work>(params_.shared.work);
  }

 private:
  const Params& params_;
  Ring ring_;
};

// The descriptor of the columns' 32 bytes number `step`, which counts through a stage's boxes.
template <class T>
__device__ __forceinline__ uint32_t columns_at(const Stage& stage, int step) {
  return stage.b + step / 4 * T::kColumns * kRowUnits + step % 4 * 2;
}

template <class T>
__device__ __forceinline__ void clear(typename T::Acc& acc) {
#pragma unroll
  for (int i = 0; i < T::kMmaTiles * T::kColumns / 2; ++i)
    acc[i / (T::kColumns / 2)][i % (T::kColumns / 2)] = 0.0F;
}

}  // namespace lowmm::cuda::hopper
