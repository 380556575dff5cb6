// The producer warp that fills the ring with tokens from rows that lie anywhere. Hopper's TMA cannot gather,
// so this copies by cp.async, eight rows at a time, into the swizzle that TMA would write.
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
        copy(byte + lane_ % 4 * 16);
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

  // Four lanes take a row, so that one address serves several copies: the warp waits some 30 cycles for each
  // new one. Neighbouring fours are four rows apart, which avoids bank conflicts. Rows past the group's end
  // keep stale values, or get the first token's. Past K the slot gets zeros.
  __device__ __forceinline__ void copy(int byte) const {
    constexpr int kHalfBytes = planning::kStageBytes / 2;
    const int own_row = lane_ / 8 + lane_ / 4 % 2 * 4;
    const uint32_t first = shared_address(ring_.slot() * T::kSlotBytes + (T::kSwapAB ? T::kColumnsAt : 0) +
                                          own_row * planning::kStageBytes + (lane_ % 4 ^ own_row) * 16);
    const std::byte* column = params_.gather.data + byte;
    const int left = params_.token_row_bytes - byte;
#pragma unroll
    for (int base = 0; base < T::kBlockM; base += 32) {
      if (base >= rows_) break;
      std::array<const std::byte*, 4> from{};
#pragma unroll
      for (int i = 0; i < 4; ++i)
        from[i] =
            column + uint64_t{__shfl_sync(~0U, sources_[base / 32], 8 * i + own_row)} * params_.gather.pitch;
#pragma unroll
      for (int i = 0; i < std::min(4, (T::kBlockM - base) / 8); ++i) {
#pragma unroll
        for (int at = 0; at < kStepBytes; at += kHalfBytes) {
          const int place = at / planning::kStageBytes * kBoxBytes + (base + 8 * i) * planning::kStageBytes;
          ptx::copy_16_async((first ^ at % planning::kStageBytes) + place, from[i] + at, at < left);
        }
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
