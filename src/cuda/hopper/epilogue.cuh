// From a tile's sums to the output. Scales and bias are applied in registers; the sums then leave
// by TMA stores, by masked stores, or through the cluster to the CTA that adds up the parts of K.
// All that depends on the output's type and strides loops over shared memory, to keep the code small.
#pragma once

#include "cuda/hopper/box_store.cuh"
#include "cuda/hopper/shared.cuh"
#include "cuda/hopper/staging.hpp"
#include "cuda/hopper/store_quad.cuh"
#include "cuda/hopper/tile.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class Epilogue {
 public:
  __device__ Epilogue(const Params& params, const Seat& seat, const Consumer& self)
      : params_(params),
        seat_(seat),
        self_(self),
        boxes_(params, self),
        vectors_(params, kVectorPair, 1),
        turn_(params, kTurnPairs + self.group, 1) {}

  // The main loop calls this after each stage, while the tensor cores are busy.
  __device__ __forceinline__ void between_stages() { boxes_.send_one_held(); }

  __device__ __forceinline__ void run(typename T::Sums& sums, const Work& work) {
    boxes_.send_all_held();
    if (params_.reuse_ring) announce_ring_is_read();
    if (params_.has_vectors) {
      vectors_.wait_full();
      if (!T::kStreaming && params_.stagger && self_.group > 0) {
        turn_.wait_full();
        turn_.advance();
      }
#pragma unroll
      for (int slab = 0; slab < T::kSlabs; ++slab) apply_vectors(sums[slab], slab);
      if (!T::kStreaming && params_.stagger) arrive_as_warp(turn_.full() + 16);
      arrive_as_warp(vectors_.empty());
      vectors_.advance();
    }
    wait_until_ring_is_read();
    if (params_.tma_store) {
      boxes_.store(sums, work);
      return;
    }
    if constexpr (T::kStreaming) {
      if (params_.scheduler.split.value() > 1) return reduce_in_cluster(sums, work);
    }
    store_masked(sums, work);
    boxes_.hold_nothing();
  }

  __device__ __forceinline__ void finish_stores() {
    boxes_.send_all_held();
    if (params_.tma_store) boxes_.drain();
  }

 private:
  using Slab = typename T::Slab;
  static constexpr int kPasses = ceil_div(T::kUnits, 4);  // of masked stores, for each slab

  __device__ __forceinline__ void announce_ring_is_read() const {
    const Scheduler& scheduler = params_.scheduler;
    if (self_.lane < scheduler.split.value()) {
      const uint32_t barrier = Ring(params_, kEpiloguePair, 1).empty();
      ptx::barrier_arrive(ptx::in_cta(barrier, scheduler.rank(seat_.m, seat_.n, self_.lane)));
    }
    __syncwarp();
  }

  __device__ __forceinline__ void wait_until_ring_is_read() const {
    if (params_.reuse_ring) ptx::barrier_wait(Ring(params_, kEpiloguePair, 1).empty(), 0);
  }

  __device__ __forceinline__ void apply_vectors(Slab& sums, int slab) const {
    const Vectors<T> vectors(params_);
    const int row = 4 * self_.row<T>(slab);
    const auto by_row = [&](int vector) {
      const float upper = shared_at<float>(vector + row);
      const float lower = shared_at<float>(vector + row + 32);
      return float4{upper, upper, lower, lower};
    };
    const auto by_column = [&](int vector, int unit) {
      const float2 pair = shared_at<float2>(vector + 4 * self_.column(unit));
      return float4{pair.x, pair.y, pair.x, pair.y};
    };
#pragma unroll
    for (int unit = 0; unit < T::kUnits; ++unit) {
      constexpr bool kSwap = T::kWeightsOnRows;
      const float4 token = kSwap ? by_column(vectors.token_scales, unit) : by_row(vectors.token_scales);
      const float4 weight = kSwap ? by_row(vectors.weight_scales) : by_column(vectors.weight_scales, unit);
      const float4 bias = kSwap ? by_row(vectors.bias) : by_column(vectors.bias, unit);
      float* four = &sums[4 * unit];
      four[0] = fmaf(four[0] * token.x, weight.x, bias.x);
      four[1] = fmaf(four[1] * token.y, weight.y, bias.y);
      four[2] = fmaf(four[2] * token.z, weight.z, bias.z);
      four[3] = fmaf(four[3] * token.w, weight.w, bias.w);
    }
  }

  __device__ float4 read_column_unit(int offset) const {
    const auto sum = [&](int i) { return shared_at<float>(offset + ColumnUnit::read_offset(self_.lane, i)); };
    return {sum(0), sum(1), sum(2), sum(3)};
  }

  __device__ __forceinline__ void store_column_unit(const Work& work, int row, int unit, float4 quad) const {
    store_quad(params_, work.batch, work.token + 8 * unit + self_.lane / 4,
               work.weight + row + self_.lane % 4 * 4, quad);
  }

  __device__ __forceinline__ void stage_wide(const Slab& sums, int first_unit, int buffer) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first_unit + i >= T::kUnits) continue;
      const float4 unit = unit_of(sums, first_unit + i);
      if constexpr (T::kWeightsOnRows) {
        shared_at<float4>(buffer + i * planning::kUnitBytes + ColumnUnit::write_offset(self_.lane)) = unit;
      } else {
        shared_at<float2>(buffer + RowUnits::offset(self_.lane / 4, self_.column(i))) = {unit.x, unit.y};
        shared_at<float2>(buffer + RowUnits::offset(self_.lane / 4 + 8, self_.column(i))) = {unit.z, unit.w};
      }
    }
  }

  // Registers take only constant indices.
  template <int kPass = 0>
  __device__ __forceinline__ void stage_pass(const typename T::Sums& sums, int pass, int buffer) const {
    if constexpr (kPass < T::kSlabs * kPasses) {
      if (pass == kPass) stage_wide(sums[kPass / kPasses], kPass % kPasses * 4, buffer);
      stage_pass<kPass + 1>(sums, pass, buffer);
    }
  }

  // Each warp passes four units at a time through a buffer of its own.
  __device__ __forceinline__ void store_masked(const typename T::Sums& sums, const Work& work) const {
    const int buffer = staging_offset(params_, self_, 0) + self_.warp * 4 * planning::kUnitBytes;
#pragma unroll 1
    for (int pass = 0; pass < T::kSlabs * kPasses; ++pass) {
      stage_pass(sums, pass, buffer);
      __syncwarp();
      const int row = self_.slab_row<T>(pass / kPasses) + 16 * self_.warp;
      const int first_unit = pass % kPasses * 4;
#pragma unroll 1
      for (int i = 0; i < 4; ++i) {
        if constexpr (T::kWeightsOnRows) {
          if (first_unit + i >= T::kUnits) break;
          store_column_unit(work, row, first_unit + i, read_column_unit(buffer + i * planning::kUnitBytes));
        } else if (const int column = self_.lane % 8 * 4; 8 * first_unit + column < T::kColumns) {
          const int token = 4 * i + self_.lane / 8;
          store_quad(params_, work.batch, work.token + row + token, work.weight + 8 * first_unit + column,
                     shared_at<float4>(buffer + RowUnits::offset(token, column)));
        }
      }
      __syncwarp();
    }
  }

  // The units are dealt round the CTAs that split K. Each sends its part of a unit to the owner,
  // which adds the parts in rank order, so the bits never vary.
  __device__ __forceinline__ void reduce_in_cluster(const typename T::Sums& sums, const Work& work) const {
    constexpr int kUnitRows = T::kRows / 16;
    const Scheduler& scheduler = params_.scheduler;
    const int parts = scheduler.split.value();
    const int unit_columns = min(T::kUnits, max(0, ceil_div(params_.m - work.token, 8)));
    const int owned = scheduler.split.quotient(unit_columns * kUnitRows + parts - 1 - seat_.part);
    const Ring arrived(params_, kEpiloguePair, 1);
    if (self_.group == 0 && self_.leads_group()) {
      ptx::barrier_arrive_expecting(arrived.full(), owned * parts * planning::kUnitBytes);
    }
    const uint32_t mine = shared_address(params_.shared.epilogue + seat_.part * planning::kUnitBytes +
                                         ColumnUnit::write_offset(self_.lane));
#pragma unroll
    for (int slab = 0; slab < T::kSlabs; ++slab) {
#pragma unroll
      for (int unit = 0; unit < T::kUnits; ++unit) {
        if (unit >= unit_columns) continue;
        int owner = unit * kUnitRows + self_.slab_row<T>(slab) / 16 + self_.warp;
        const int slot = scheduler.split.divide(owner);
        const int rank = scheduler.rank(seat_.m, seat_.n, owner);
        ptx::send(ptx::in_cta(mine + slot * parts * planning::kUnitBytes, rank), unit_of(sums[slab], unit),
                  ptx::in_cta(arrived.full(), rank));
      }
    }
    arrived.wait_full();
#pragma unroll 1
    for (int slot = 4 * self_.group + self_.warp; slot < owned; slot += T::kWarps) {
      const int first = params_.shared.epilogue + slot * parts * planning::kUnitBytes;
      float4 quad = read_column_unit(first);
#pragma unroll
      for (int part = 1; part < planning::kMaxClusterCtas; ++part) {
        if (part < parts) quad = add(quad, read_column_unit(first + part * planning::kUnitBytes));
      }
      const int unit = slot * parts + seat_.part;
      store_column_unit(work, unit % kUnitRows * 16, unit / kUnitRows, quad);
    }
  }

  const Params& params_;
  Seat seat_;
  Consumer self_;
  BoxStore<T> boxes_;
  Ring vectors_;
  Ring turn_;
};

}  // namespace lowmm::cuda::hopper
