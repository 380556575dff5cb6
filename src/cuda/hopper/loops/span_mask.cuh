// Keeps a group of K to its own columns. TMA loads whole stages, so where a group starts or ends within one,
// the consumers clear the other groups' bytes in both operands: a NaN there would survive a product with
// zero.
#pragma once

#include "cuda/hopper/shared.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class SpanMask {
 public:
  SpanMask() = default;
  __device__ explicit SpanMask(const GroupRows& span)
      : begin_(uniform(span.first)), end_(uniform(span.first + span.count)) {}

  __device__ bool is_empty() const { return begin_ == end_; }

  // All the consumers call this, once the slot is full.
  __device__ __forceinline__ void apply(int slot, int step) const {
    const int at = step * planning::kStageBytes;
    if (at >= begin_ && at + planning::kStageBytes <= end_) return;
    // A thread's words are whole swizzle atoms apart, so they all hold the same columns.
    constexpr int kStride = 8 * 32 * T::kWarps;
    static_assert(kStride % (8 * planning::kStageBytes) == 0);
    const auto own = static_cast<int>(8 * threadIdx.x);
    const int column = at + (own % planning::kStageBytes ^ own / planning::kStageBytes % 8 * 16);
    const uint64_t kept = bytes_below(end_ - column) & ~bytes_below(begin_ - column);
#pragma unroll 1
    for (int offset = own; offset < T::kSlotBytes; offset += kStride)
      shared_at<uint64_t>(slot * T::kSlotBytes + offset) &= kept;
    ptx::fence_async_proxy();
    ptx::sync_threads(kBarrier, 32 * T::kWarps);
  }

 private:
  static constexpr int kBarrier = 8;  // the warpgroups' own come before it

  __device__ static uint64_t bytes_below(int count) {
    return count >= 8 ? ~uint64_t{0} : (uint64_t{1} << 8 * max(count, 0)) - 1;
  }

  int begin_ = 0;
  int end_ = 0;
};

}  // namespace lowmm::cuda::hopper
