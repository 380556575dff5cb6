// The TMA coordinates of a loader's next stage. A cursor starts at a row of a tile and a stage of K. boxes()
// calls load(box, offset) for each box of that stage, with its byte offset in the CTA's share of a slot.
#pragma once

#include "cuda/hopper/work_list.cuh"
#include "cuda/ptx/tma.cuh"

namespace lowmm::cuda::hopper {

// A K-major operand, plain or packed.
template <class T, bool kWeights>
class MatrixCursor {
 public:
  __device__ MatrixCursor(const Params& params, const Work& work, int row, int stage) {
    const TmaOperand& operand = tma_operand_of(params);
    if constexpr (T::kSpans) stage += steps_of<T>(params, group_of(params, work)).first;
    box_ = {stage * operand.x_step, kWeights && T::kDequantizes ? row >> operand.row_shift : row,
            stage * operand.z_step + work.batch * operand.z_batch};
  }

  __device__ static int row_bytes(const Params& /*params*/) { return planning::kStageBytes; }

  template <class Load>
  __device__ __forceinline__ void boxes(const Params& params, int /*rows*/, Load load) {
#pragma unroll
    for (int i = 0; i < (kWeights ? 1 : T::kTokenBoxes); ++i)
      load(ptx::Box{box_.x + i * planning::kStageBytes, box_.y, box_.z},
           i * T::kBlockM * planning::kStageBytes);
    box_.x += tma_operand_of(params).x_step;
    box_.z += tma_operand_of(params).z_step;
  }

 private:
  __device__ static const TmaOperand& tma_operand_of(const Params& params) {
    return kWeights ? params.weights : params.tokens;
  }

  ptx::Box box_;
};

// The weights of a gated tile, with a box for each run of rows.
template <class T>
class GatedCursor {
 public:
  __device__ GatedCursor(const Params& params, const Work& work, int row, int stage)
      : row_(row),
        x_(stage * params.weights.x_step),
        z_(stage * params.weights.z_step + work.batch * params.weights.z_batch) {}

  __device__ static int row_bytes(const Params& params) {
    return T::kDequantizes ? params.atoms.bytes >> 4 : planning::kStageBytes;
  }

  template <class Load>
  __device__ __forceinline__ void boxes(const Params& params, int rows, Load load) {
#pragma unroll 1
    for (int row = 0; row < rows; row += T::kWeightRun)
      load(ptx::Box{x_, gated_row<T>(params, row_ + row) >> params.weights.row_shift, z_},
           row * row_bytes(params));
    x_ += params.weights.x_step;
    z_ += params.weights.z_step;
  }

 private:
  int row_;
  int x_;
  int z_;
};

// An MN-major 16-bit operand, in boxes of 64 by 64. Where groups divide K, y counts within a stage and z is
// the K at which it starts. The short stage comes first, with a negative y, so that TMA fills it up with
// zeros.
template <class T, bool kWeights>
class TransposedCursor {
 public:
  __device__ TransposedCursor(const Params& params, const Work& work, int row, int stage) {
    if (T::kGroupsDivideK && params.has_groups) {
      const GroupRows group = group_of(params, work);
      const int missing = group.count == 0 ? kBoxSize : -group.count & (kBoxSize - 1);
      box_ = {2 * row, stage == 0 ? -missing : 0,
              group.first + (stage == 0 ? 0 : stage * kBoxSize - missing)};
    } else {
      box_ = {2 * row, stage * kBoxSize, work.batch * (kWeights ? params.weights : params.tokens).z_batch};
    }
  }

  __device__ static int row_bytes(const Params& /*params*/) { return planning::kStageBytes; }

  template <class Load>
  __device__ __forceinline__ void boxes(const Params& params, int rows, Load load) {
#pragma unroll 1
    for (int row = 0; row < rows; row += kBoxSize)
      load(ptx::Box{box_.x + 2 * row, box_.y, box_.z}, row * planning::kStageBytes);
    box_ = T::kGroupsDivideK && params.has_groups ? ptx::Box{box_.x, 0, box_.z + box_.y + kBoxSize}
                                                  : ptx::Box{box_.x, box_.y + kBoxSize, box_.z};
  }

 private:
  static constexpr int kBoxSize = planning::kStageBytes / 2;

  ptx::Box box_;
};

// TMA's im2col mode. A slot holds a stage's slices one after the other, each for all the tile's windows.
template <class T>
class WindowCursor {
 public:
  __device__ WindowCursor(const Params& params, const Work& work, int row, int stage)
      : slice_(stage * params.windows.stage_slices), n_(work.batch * params.windows.batch_pixels + row) {
    const Windows& windows = params.windows;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      int place = n_;
      n_ = windows.output[axis].divide(place);
      first_[axis] = place * windows.stride[axis] - windows.pad_before[axis];
    }
  }

  __device__ static int row_bytes(const Params& params) { return params.windows.slice_bytes; }

  template <class Load>
  __device__ __forceinline__ void boxes(const Params& params, int /*rows*/, Load load) {
    const Windows& windows = params.windows;
#pragma unroll 1
    for (int i = 0; i < windows.stage_slices; ++i, ++slice_) {
      // Past the end of K come the channels past the first tap's last, which are zeros.
      int part = slice_ < windows.slices ? slice_ : 0;
      int w = windows.tap_slices.divide(part);
      int h = windows.window_w.divide(w);
      const int d = windows.window_h.divide(h);
      if (slice_ >= windows.slices) part = windows.tap_slices.value();
      const auto distance = [&](int tap, int axis) {
        return static_cast<uint16_t>(tap * windows.dilation[axis]);
      };
      load(ptx::Column{part * windows.slice_width, first_[2], first_[1], first_[0], n_, distance(w, 2),
                       distance(h, 1), distance(d, 0)},
           i * T::kBlockM * windows.slice_bytes);
    }
  }

 private:
  int slice_;
  int n_;
  int first_[3]{};
};

// A filter's blocks of K, which count through the slices first, in the order of Halo.
class HaloFilterCursor {
 public:
  __device__ HaloFilterCursor(const Params& params, const Work& /*work*/, int row, int stage) : row_(row) {
#pragma unroll 1
    for (; stage > 0; --stage) advance(params.halo);
  }

  __device__ static int row_bytes(const Params& /*params*/) { return planning::kStageBytes; }

  template <class Load>
  __device__ __forceinline__ void boxes(const Params& params, int /*rows*/, Load load) {
    const int block = (first_tap_ + tap_) * params.halo.slices + slice_;
    load(ptx::Box{block * params.weights.x_step, row_, block * params.weights.z_step}, 0);
    advance(params.halo);
  }

 private:
  __device__ __forceinline__ void advance(const Halo& halo) {
    if (++tap_ < halo.taps) return;
    tap_ = 0;
    if (++slice_ < halo.slices) return;
    slice_ = 0;
    first_tap_ += halo.taps;
  }

  int row_;
  int first_tap_ = 0;  // of the frame
  int slice_ = 0;
  int tap_ = 0;
};

template <class T, bool kWeights>
using CursorOf = std::conditional_t<
    kWeights ? T::kTransposedWeights : T::kTransposedTokens, TransposedCursor<T, kWeights>,
    std::conditional_t<T::kHalo, HaloFilterCursor,
                       std::conditional_t<T::kWindows && !kWeights, WindowCursor<T>,
                                          std::conditional_t<T::kGated && kWeights, GatedCursor<T>,
                                                             MatrixCursor<T, kWeights>>>>>;

}  // namespace lowmm::cuda::hopper
