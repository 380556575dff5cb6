// The producer warp that fills the ring with tokens from rows that lie anywhere. Hopper's TMA cannot gather,
// so this copies by cp.async, four rows at a time, into the swizzle that TMA would write.
#pragma once

#include <array>

#include "cuda/hopper/work_list.cuh"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/tma.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class TokenGatherer {
 public:
  __device__ TokenGatherer(const Params& params, const CtaCoord& cta, int lane)
      : params_(params), cta_(cta), lane_(lane), ring_(params, kStagePairs, params.stages) {}

  __device__ __forceinline__ void run() {
    ptx::wait_for_previous_grid();
    ptx::launch_dependents();
    const WorkList<T> list(params_, cta_);
    list.for_each([&](int tile) {
      aim_at(list.work(tile));
      const int end = (cta_.steps.first + cta_.steps.count) * kStepBytes;
#pragma unroll 1
      for (int byte = cta_.steps.first * kStepBytes; byte < end; byte += kStepBytes) {
        ring_.wait_empty();
        copy(byte + lane_ % 8 * 16);
        ptx::barrier_arrive_after_copies(ring_.full());
        ring_.advance();
      }
    });
    ptx::wait_for_words();
  }

 private:
  static constexpr int kStepBytes = T::kTokenBoxes * planning::kStageBytes;
  static constexpr int kBoxBytes = T::kBlockM * planning::kStageBytes;

  __device__ __forceinline__ void aim_at(const Work& work) {
    rows_ = work.end - work.token;
#pragma unroll
    for (int i = 0; i < static_cast<int>(sources_.size()); ++i)
      sources_[i] = 32 * i + lane_ < rows_ ? params_.gather.rows[work.token + 32 * i + lane_] : 0;
  }

  // Rows past the group's end keep stale values, or get the first token's. Past K the slot gets zeros.
  __device__ __forceinline__ void copy(int byte) const {
    const Gather& gather = params_.gather;
    const int own_row = lane_ / 8;
    const uint32_t first = shared_address(ring_.slot() * T::kSlotBytes + (T::kSwapAB ? T::kColumnsAt : 0) +
                                          own_row * planning::kStageBytes + (lane_ % 8 ^ own_row) * 16);
#pragma unroll
    for (int box = 0; box < T::kTokenBoxes; ++box, byte += planning::kStageBytes) {
      const bool inside = byte < params_.token_row_bytes;
      const std::byte* column = gather.data + (inside ? byte : 0);
#pragma unroll
      for (int row = 0; row < T::kBlockM; row += 4) {
        if (row % 16 == 0 && row >= rows_) break;
        const uint32_t source = __shfl_sync(~0U, sources_[row / 32], row % 32 + own_row);
        ptx::copy_16_async((first ^ row % 8 * 16) + box * kBoxBytes + row * planning::kStageBytes,
                           column + uint64_t{source} * gather.pitch, inside);
      }
    }
  }

  const Params& params_;
  const CtaCoord& cta_;
  int lane_;
  Ring ring_;
  int rows_ = 0;
  std::array<uint32_t, ceil_div(T::kBlockM, 32)> sources_{};  // of the tile's rows lane, lane + 32, ...
};

}  // namespace lowmm::cuda::hopper
