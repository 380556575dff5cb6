// The general epilogue, for any output type, stride and alignment. Accumulators pass
// through shared memory, so that the code for all those cases is one loop, and not a copy for each register.
#pragma once

#include <type_traits>

#include "cuda/hopper/shared.cuh"
#include "cuda/hopper/staging.hpp"
#include "cuda/hopper/store_quad.cuh"
#include "cuda/hopper/tile.cuh"

namespace lowmm::cuda::hopper {

template <class T>
using Unit = std::conditional_t<T::kSwapAB, ColumnUnit, RowUnit>;

template <class T>
__device__ __forceinline__ float4 read_unit(int offset, int lane) {
  const auto sum = [&](int i) { return shared_at<float>(offset + Unit<T>::read_offset(lane, i)); };
  return {sum(0), sum(1), sum(2), sum(3)};
}

// Coordinates in a tile.
struct Place {
  int token;
  int weight;
};

// Where the quad from read_unit() lies, for the unit at this row of the tile and at column 8 * `unit`.
template <class T>
__device__ __forceinline__ Place place_of(int row, int unit, int lane) {
  return {(T::kSwapAB ? 8 * unit : row) + Unit<T>::token(lane),
          (T::kSwapAB ? row : 8 * unit) + Unit<T>::weight(lane)};
}

// Each warp passes four units at a time through a buffer of its own.
template <class T>
class MaskedStore {
 public:
  __device__ MaskedStore(const Params& params, const Consumer& self)
      : params_(params),
        self_(self),
        buffer_(staging_offset(params, self, 0) + self.warp * 4 * planning::kUnitBytes) {}

  __device__ __forceinline__ void run(const typename T::Acc& acc, const Work& work) const {
#pragma unroll 1
    for (int pass = 0; pass < T::kMmaTiles * kPasses; ++pass) {
      stage(acc, pass);
      __syncwarp();
      const int row = self_.mma_row<T>(pass / kPasses) + 16 * self_.warp;
      const int first_unit = pass % kPasses * 4;
#pragma unroll 1
      for (int i = 0; i < 4; ++i) {
        if constexpr (T::kSwapAB) {
          if (first_unit + i >= T::kUnits) break;
          const Place place = place_of<T>(row, first_unit + i, self_.lane);
          store_quad(params_, work, work.token + place.token, work.weight + place.weight,
                     read_unit<T>(buffer_ + i * planning::kUnitBytes, self_.lane));
        } else if (const int column = self_.lane % 8 * 4; 8 * first_unit + column < T::kColumns) {
          const int token = 4 * i + self_.lane / 8;
          store_quad(params_, work, work.token + row + token, work.weight + 8 * first_unit + column,
                     shared_at<float4>(buffer_ + RowUnits::offset(token, column)));
        }
      }
      __syncwarp();
    }
  }

 private:
  static constexpr int kPasses = ceil_div(T::kUnits, 4);  // for each MMA tile

  // Registers take only constant indices, so each pass has its own code.
  template <int kPass = 0>
  __device__ __forceinline__ void stage(const typename T::Acc& acc, int pass) const {
    if constexpr (kPass < T::kMmaTiles * kPasses) {
      constexpr int kFirstUnit = kPass % kPasses * 4;
      if (pass == kPass) {
#pragma unroll
        for (int i = 0; i < std::min(4, T::kUnits - kFirstUnit); ++i)
          stage_unit(unit_of(acc[kPass / kPasses], kFirstUnit + i), i);
      }
      stage<kPass + 1>(acc, pass);
    }
  }

  __device__ __forceinline__ void stage_unit(float4 unit, int i) const {
    if constexpr (T::kSwapAB) {
      shared_at<float4>(buffer_ + i * planning::kUnitBytes + ColumnUnit::write_offset(self_.lane)) = unit;
    } else {
      shared_at<float2>(buffer_ + RowUnits::offset(self_.lane / 4, self_.column(i))) = {unit.x, unit.y};
      shared_at<float2>(buffer_ + RowUnits::offset(self_.lane / 4 + 8, self_.column(i))) = {unit.z, unit.w};
    }
  }

  const Params& params_;
  Consumer self_;
  int buffer_;
};

}  // namespace lowmm::cuda::hopper
