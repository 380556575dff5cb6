// The TMA-store epilogue, for a 16-bit output. A warpgroup narrows its accumulators in registers, and sends
// them through its staging buffers in boxes of 64 rows by 64 columns. Where it has the registers, it defers
// the stores into the next tile's main loop, which hides them and evens out the writes.
#pragma once

#include "cuda/hopper/shared.cuh"
#include "cuda/hopper/staging.hpp"
#include "cuda/hopper/store_quad.cuh"
#include "cuda/hopper/tile.cuh"
#include "cuda/ptx/matrix_store.cuh"
#include "cuda/ptx/tma.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class BoxStore {
  __device__ auto held() const {
    return [this](int mma, int unit) { return held_[mma][unit]; };
  }

 public:
  __device__ BoxStore(const Params& params, const Consumer& self) : params_(params), self_(self) {}

  // The previous tile's deferred stores must all have been sent.
  __device__ __forceinline__ void store(const typename T::Acc& acc, const Work& work) {
    aim_at(work);
    if (params_.out.values.type == DType::bf16) {
      take([&](int mma, int unit) { return narrow<true>(unit_of(acc[mma], unit)); });
    } else {
      take([&](int mma, int unit) { return narrow<false>(unit_of(acc[mma], unit)); });
    }
  }

  // The same, where units(mma, unit) are in the output's type.
  template <class Units>
  __device__ __forceinline__ void store_narrow(Units units, const Work& work) {
    aim_at(work);
    take(units);
  }

  __device__ __forceinline__ void send_one_held() {
    if (T::kDefersStores && next_ < kBoxes) send(1, held());
  }

  __device__ __forceinline__ void send_all_held() {
    if constexpr (T::kDefersStores) send_all(held());
  }

  // Tells the compiler that held_ was dead while another epilogue stored a tile.
  __device__ __forceinline__ void hold_nothing() {
#pragma unroll
    for (int i = 0; i < T::kMmaTiles * T::kUnits; ++i) held_[i / T::kUnits][i % T::kUnits] = {};
  }

  // Shared memory must outlive the stores that read it.
  __device__ __forceinline__ void drain() const { ptx::wait_for_store_reads(); }

 private:
  static constexpr int kBoxUnits = std::min(T::kUnits, 8);
  static constexpr int kMmaBoxes = ceil_div(T::kUnits, kBoxUnits);
  static constexpr int kBoxes = T::kMmaTiles * kMmaBoxes;

  // Where the columns do not come out even, the last box overlaps the one before and repeats its values.
  __device__ static constexpr int first_unit(int box) {
    return box % kMmaBoxes == kMmaBoxes - 1 ? T::kUnits - kBoxUnits : box % kMmaBoxes * kBoxUnits;
  }

  __device__ __forceinline__ void aim_at(const Work& work) {
    const int row = self_.mma_row<T>(0);
    origin_ = {2 * (work.weight + (T::kSwapAB ? row : 0)), work.token + (T::kSwapAB ? 0 : row),
               params_.clips_stores ? work.end : work.batch * params_.out_batch};
    next_ = 0;
  }

  template <class Units>
  __device__ __forceinline__ void take(Units narrowed) {
    if constexpr (T::kDefersStores) {
#pragma unroll
      for (int i = 0; i < T::kMmaTiles * T::kUnits; ++i)
        held_[i / T::kUnits][i % T::kUnits] = narrowed(i / T::kUnits, i % T::kUnits);
    } else {
      send_all(narrowed);
    }
  }

  template <class Units>
  __device__ __forceinline__ void send_all(Units units) {
#pragma unroll 1
    while (next_ < kBoxes) send(min(params_.staging, kBoxes - next_), units);
  }

  // The number of staging buffers is a power of two, or else that of the boxes.
  __device__ int buffer_mask() const { return params_.staging > 2 ? 3 : params_.staging - 1; }
  __device__ uint32_t buffer_of(int box) const {
    return shared_address(staging_offset(params_, self_, box & buffer_mask()));
  }

  // Registers take only constant indices, so each box has its own code.
  template <int kBox = 0, class Units>
  __device__ __forceinline__ void stage(int end, Units units) const {
    if constexpr (kBox < kBoxes) {
      if (next_ <= kBox && kBox < end) {
        const auto unit_at = [&](int unit) { return units(kBox / kMmaBoxes, first_unit(kBox) + unit); };
        const uint32_t address = buffer_of(kBox);
#pragma unroll
        for (int unit = 0; unit < kBoxUnits; unit += 2) {
          // A box of one unit stages it twice; the second copy lies outside the box.
          ptx::store_matrices<T::kSwapAB>(address + narrow_offset<T::kSwapAB>(self_.warp, self_.lane, unit),
                                          unit_at(unit), unit_at(kBoxUnits > 1 ? unit + 1 : unit));
        }
      }
      stage<kBox + 1>(end, units);
    }
  }

  // Where groups share the output, a box must stop at its group's end, which `box` has as its z. The map's y
  // then spans one box, and its z slides that over the rows, from one box before the first. So a y above 0
  // cuts off as many.
  __device__ __forceinline__ ptx::Box clipped(const ptx::Box& box) const {
    if (T::kWindows || !params_.clips_stores) return box;
    constexpr int kRows = std::min(T::kBlockM, 64);
    const int rows = min(max(box.z - box.y, 0), kRows);
    return {box.x, kRows - rows, box.y + rows};
  }

  // Warp i issues the stores from buffer i, and waits for them before the buffer's next use.
  template <class Units>
  __device__ __forceinline__ void send(int count, Units units) {
    const int end = next_ + count;
    const int mine = next_ + ((self_.warp - next_) & buffer_mask());
    const bool issues = self_.warp <= buffer_mask() && mine < end;
    if (!params_.reuse_ring || end > params_.staging) {
      if (issues) ptx::wait_for_store_reads();
      ptx::sync_warpgroup(1 + self_.warpgroup);
    }
    stage(end, units);
    ptx::fence_async_proxy();
    const int row = mine / kMmaBoxes * 64;
    const int column = 8 * first_unit(mine);
    const ptx::Box box{origin_.x + 2 * (T::kSwapAB ? row : column), origin_.y + (T::kSwapAB ? column : row),
                       origin_.z};
    ptx::sync_warpgroup(1 + self_.warpgroup);
    if (issues && ptx::elect_one()) {
      if constexpr (T::kHalo) {
        const Pixel at = params_.halo.pixel_of<T::kBlockM>(box.y);
        ptx::store_box(params_.out_map, ptx::Patch{box.x, at.across, at.along, at.frame, at.batch},
                       buffer_of(mine));
      } else {
        ptx::store_box(params_.out_map, clipped(box), buffer_of(mine));
      }
    }
    next_ = end;
  }

  const Params& params_;
  Consumer self_;
  uint2 held_[T::kMmaTiles][T::kUnits];
  ptx::Box origin_{};
  int next_ = kBoxes;
};

}  // namespace lowmm::cuda::hopper
