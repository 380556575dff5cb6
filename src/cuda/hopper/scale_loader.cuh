// The two producer warps that bring scales and the bias into shared memory ahead of their use.
// They copy single words, so scales may have any strides. Rows past the edge repeat the last one.
#pragma once

#include "core/codec.hpp"
#include "cuda/hopper/shared.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/tma.cuh"

namespace lowmm::cuda::hopper {

struct PrefetchWord {
  __device__ void operator()(int /*offset*/, const float* from) const { ptx::prefetch_word(from); }
};

struct CopyWord {
  __device__ void operator()(int offset, const float* from) const {
    ptx::copy_word(shared_address(offset), from);
  }
};

// Entries first, first + kStride, ... below `count` of the vector at `offset`. Entry i belongs to
// row origin + i * kRowsPerEntry.
template <int kStride, int kRowsPerEntry = 1, class Move>
__device__ __forceinline__ void move_scales(const Scales& scales, int batch, int step, int origin, int rows,
                                            int first, int count, int offset, Move move) {
  if (scales.data == nullptr) return;
  const float* base = scales.data + batch * scales.batch_stride + step * scales.step_stride;
#pragma unroll 2
  for (int i = first; i < count; i += kStride) {
    const int row = min(origin + i * kRowsPerEntry, rows - 1);
    move(offset + 4 * i, base + (row >> scales.row_shift) * scales.row_stride);
  }
}

// For each tile: the tokens' scales, the weights' scales and the bias.
template <class T>
__device__ __forceinline__ void load_vectors(const Params& params, const Seat& seat, int lane) {
  const Vectors<T> vectors(params);
  const auto move_both = [&](const Work& work, auto move) {
    move_scales<32>(params.token_scales, work.batch, 0, work.token, params.m, lane, T::kTokens,
                    vectors.token_scales, move);
    move_scales<32>(params.weight_scales, work.batch, 0, work.weight, params.n, lane, T::kWeights,
                    vectors.weight_scales, move);
  };
  if constexpr (T::kResidents > 1) move_both(params.scheduler.work(seat, seat.cluster), PrefetchWord{});
  ptx::wait_for_previous_grid();

  Ring ring(params, kVectorPair, 1);
  params.scheduler.for_each(seat, [&](const Work& work) {
    ring.wait_empty();
    move_both(work, CopyWord{});
    if (params.bias.present() && seat.part == 0) {
#pragma unroll 1
      for (int i = lane; i < T::kWeights; i += 32) {
        const int64_t index = params.bias.index(work.batch, 0, min(work.weight + i, params.n - 1));
        shared_at<float>(vectors.bias + 4 * i) = core::load(params.bias.data, params.bias.type, index);
      }
    }
    ptx::wait_for_words();
    arrive_as_warp(ring.full());
    ring.advance();
  });
}

// Block scales, a chunk of stages at a time: adjacent lanes take adjacent stages, which share a sector.
template <class T>
__device__ __forceinline__ void load_factors(const Params& params, const Seat& seat, int lane) {
  constexpr int kStride = 32 / T::kFactorStages;
  const int stage = lane % T::kFactorStages;
  const int first = lane / T::kFactorStages;
  const auto move_chunk = [&](const Work& work, int chunk_step, int slot, auto move) {
    if (chunk_step + stage >= work.steps) return;
    const int step = work.first_step + chunk_step + stage;
    const int offset = factors_offset<T>(params, slot, stage);
    const int tokens = min(T::kTokens, params.m - work.token);
    move_scales<kStride>(params.token_factors, work.batch, step, work.token, params.m, first, tokens, offset,
                         move);
    move_scales<kStride, 128>(params.weight_factors, work.batch, step, work.weight, params.n, first,
                              ceil_div(T::kWeights, 128), offset + 4 * T::kTokens, move);
  };
  if constexpr (T::kResidents > 1) {
    const Work work = params.scheduler.work(seat, seat.cluster);
#pragma unroll 1
    for (int chunk = 0; chunk < 2; ++chunk) move_chunk(work, chunk * T::kFactorStages, 0, PrefetchWord{});
  }
  ptx::wait_for_previous_grid();

  Ring ring(params, kFactorPairs, 2);
  params.scheduler.for_each(seat, [&](const Work& work) {
    for (int step = 0; step < work.steps; step += T::kFactorStages, ring.advance()) {
      ring.wait_empty();
      move_chunk(work, step, ring.slot(), CopyWord{});
      __syncwarp();
      ptx::barrier_arrive_after_copies(ring.full());
    }
  });
  ptx::wait_for_words();
}

}  // namespace lowmm::cuda::hopper
