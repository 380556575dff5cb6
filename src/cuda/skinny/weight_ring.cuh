// A warp's own ring of weights, which it fills by cp.async. The ring runs on from one pass into the next.
#pragma once

#include "cuda/ptx/async_copy.cuh"
#include "cuda/skinny/tile.cuh"

namespace lowmm::cuda::skinny {

inline constexpr int kRowBytes = core::KBlockLayout::kKBlockBytes;
inline constexpr int kByteTileBytes = kTileRows * kRowBytes;  // any block scales follow

// Where the 16 bytes `piece` of a row lie in a tile that is no atom. Neither ldmatrix nor a 16-byte load by
// four lanes to a row has a bank conflict.
__device__ __forceinline__ int swizzled(int row, int piece) {
  return row * kRowBytes + 16 * (piece ^ ((row & 1) << 2 | (row >> 1 & 3)));
}

// From a tile's first byte to the first that the lane copies.
template <class T>
__device__ __forceinline__ int64_t own_bytes(const Weights& weights) {
  return T::kAtoms ? 16 * lane() : lane() / 8 * weights.row_pitch + lane() % 8 * 16;
}

__device__ __forceinline__ const float* block_scale_of(const Weights& weights, int batch, int row, int step) {
  const core::Array& scales = weights.block_scales;
  return static_cast<const float*>(scales.data) + scales.index(batch, row >> weights.row_shift, step);
}

// One step of one tile. `scale` is that of the row lane() % 16.
template <class T>
__device__ __forceinline__ void copy_tile(const Weights& weights, int slot, const std::byte* from,
                                          const float* scale) {
  if constexpr (T::kAtoms) {
#pragma unroll
    for (int at = 0; at < core::AtomLayout::kMaxAtomBytes; at += 512) {
      if (at < core::AtomLayout::kCodeBytes || at + 16 * lane() < weights.slot_bytes)
        ptx::copy_16_async(shared_address(slot + at + 16 * lane()), from + at);
    }
  } else {
    const int own = slot + swizzled(lane() / 8, lane() % 8);
#pragma unroll
    for (int row = 0; row < kTileRows; row += 4)
      ptx::copy_16_async(shared_address((own ^ row % 8 * 8) + row * kRowBytes),
                         from + row * weights.row_pitch);
    if (T::kBlockScales && weights.block_scales.present() && lane() < kTileRows)
      ptx::copy_async<4>(&shared_at<float>(slot + kByteTileBytes + 4 * lane()), scale, 4);
  }
}

template <class T>
class WeightRing {
 public:
  __device__ WeightRing(const Params& params, const Share& share, const Warp& warp)
      : params_(params),
        weights_(params.weights),
        slot_(warp.index * params.shared.ring_bytes),
        other_slot_(slot_ ^ slot_ + weights_.slot_pitch),
        k_slice_(warp.k_slice),
        step_(warp.k_slice),
        tiles_left_(warp.tile < params.pass_tiles ? share.tiles - warp.tile : 0) {
    const int unit = share.first_unit + (warp.tile >> params.pair_shift);
    const bool up = (warp.tile & params.pair_shift) != 0;
    from_ = weights_.data + unit * weights_.unit_stride + (up ? weights_.up_tile : 0) +
            step_ * weights_.step_stride + own_bytes<T>(weights_);
    row_ = unit * kTileRows + (up ? params.n / 2 : 0) + lane() % kTileRows;
  }

  __device__ __forceinline__ void start() {
#pragma unroll 1
    for (int i = 0; i < kDepth; ++i) refill();
  }

  // The offset of the next step's slot, once it is there.
  __device__ __forceinline__ int take() const {
    ptx::wait_for_copies<kDepth - 1>();
    __syncwarp();
    return slot_;
  }

  // Once the warp has read the slot that it took.
  __device__ __forceinline__ void refill() {
    __syncwarp();
    if (tiles_left_ > 0) {
      copy_tile<T>(weights_, slot_, from_, block_scale_of(weights_, 0, min(row_, params_.n - 1), step_));
      advance();
    }
    ptx::commit_copies();
    slot_ ^= other_slot_;
  }

 private:
  static constexpr int kDepth = SkinnyLaunch::kRingDepth;
  static_assert(kDepth == 2);

  __device__ int slices() const { return params_.k_slices.value(); }

  __device__ __forceinline__ void advance() {
    from_ += weights_.slice_stride;
    step_ += slices();
    if (__builtin_expect(step_ < weights_.steps, 1)) return;
    const int units = params_.pass_tiles >> params_.pair_shift;
    from_ += units * weights_.unit_stride - (step_ - k_slice_) * weights_.step_stride;
    row_ += units * kTileRows;
    step_ = k_slice_;
    tiles_left_ -= params_.pass_tiles;
  }

  const Params& params_;
  const Weights& weights_;
  int slot_;        // its offset
  int other_slot_;  // the bits in which that differs
  int k_slice_;

  // Of the next load.
  int step_;
  int tiles_left_;
  const std::byte* from_;
  int row_;
};

}  // namespace lowmm::cuda::skinny
