// The two producer warps that bring scales and the bias into shared memory ahead of their use.
// Scales may have any strides. Rows past the edge keep stale values, whose results are never stored.
#pragma once

#include "cuda/epilogue.cuh"
#include "cuda/hopper/work_list.cuh"
#include "cuda/pair_math.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/global_load.cuh"
#include "cuda/ptx/tma.cuh"

namespace lowmm::cuda::hopper {

enum class Move : uint8_t { prefetch, word, quad };

// Where one lane's scales come from and go to. Entry i belongs to row `origin` + i.
struct ScaleRun {
  int batch;
  int step;
  int origin;
  int count;
  int offset;
};

// Entries first, first + kStride, ... of a run of at most kMost, kPitch bytes apart in shared memory.
template <Move kMove, int kMost, int kStride, int kPitch>
__device__ __forceinline__ void move_scales(const Scales& scales, const ScaleRun& run, int first) {
  if (scales.data == nullptr) return;
  const float* base = scales.data + run.batch * scales.batch_stride + run.step * scales.step_stride;
  const uint32_t to = shared_address(run.offset + kPitch * first);
  // Unrolled, since at decode sizes the first product waits for the last of these.
#pragma unroll 4
  for (int i = 0; i < kMost; i += kStride) {
    const uint32_t block = static_cast<uint32_t>(run.origin + first + i) >> scales.row_shift;
    const float* from = base + block * scales.row_stride;
    const bool inside = first + i < run.count;
    if constexpr (kMove == Move::prefetch) ptx::prefetch_word(from, inside);
    if constexpr (kMove == Move::word) ptx::copy_words<1>(to + kPitch * i, from, inside);
    if constexpr (kMove == Move::quad) ptx::copy_words<4>(to + kPitch * i, from, inside);
  }
}

template <class T, Move kMove>
__device__ __forceinline__ void move_vectors(const Params& params, const Work& work, int lane) {
  const Vectors<T> vectors(params);
  const int tokens = min(T::kTokens, work.end - work.token);
  const int weights = min(T::kWeights, params.n - work.weight);
  move_scales<kMove, T::kTokens, 32, 4>(params.token_scales,
                                        {work.batch, 0, work.token, tokens, vectors.token_scales}, lane);
  move_scales<kMove, T::kWeights, 32, 4>(params.weight_scales,
                                         {work.batch, 0, work.weight, weights, vectors.weight_scales}, lane);
}

// For each tile: its place, the tokens' scales, the weights' scales and the bias.
template <class T>
__device__ __forceinline__ void load_vectors(const Params& params, const Seat& seat, int lane) {
  const Vectors<T> vectors(params);
  const WorkList<T> list(params, seat);
  if (list.known_at_once())
    move_vectors<T, Move::prefetch>(params, params.scheduler.work(seat, seat.cluster), lane);

  Ring ring(params, kVectorPair, 1);
  list.for_each([&](int tile) {
    const Work work = list.work(tile);
    ring.wait_empty();
    if (lane == 0) shared_at<Work>(params.shared.work) = work;
    ptx::wait_for_previous_grid();
    move_vectors<T, Move::word>(params, work, lane);
    if (params.bias.present()) {
#pragma unroll 1
      for (int i = lane; i < T::kWeights; i += 32) {
        const int64_t index = params.bias.index(work.batch, 0, min(work.weight + i, params.n - 1));
        shared_at<float>(vectors.bias + 4 * i) = load_float(params.bias.data, params.bias.type, index);
      }
    }
    ptx::wait_for_words();
    arrive_as_warp(ring.full());
    ring.advance();
  });
}

// Gathers each word from its bytes. Those past K stand for ones.
template <int kStride>
__device__ __forceinline__ void gather_scales(const Scales& scales, const ScaleRun& run, int first) {
  const auto* base = reinterpret_cast<const uint8_t*>(scales.data) + run.batch * scales.batch_stride;
#pragma unroll 1
  for (int i = first; i < run.count; i += kStride) {
    const uint8_t* row = base + (run.origin + i) * scales.row_stride;
    uint32_t word = 0;
#pragma unroll 1
    for (int block = 4 * run.step + 3; block >= 4 * run.step; --block)
      word = word << 8 | (block < scales.bytes ? row[block * scales.step_stride] : 127);
    shared_at<uint32_t>(run.offset + 16 * i) = word;
  }
}

// One operand's block scales for the chunk of stages from `step`. Adjacent lanes take adjacent
// stages, which share a sector. Single words cost a fifth of a large product's speed, quads little.
template <class T, bool kPrefetch, int kMost>
__device__ __forceinline__ void move_factors(const Params& params, const Scales& scales, ScaleRun run,
                                             int slot, int lane) {
  const int stage = kPrefetch || scales.quads ? lane % 2 * 4 : lane % 8;
  run.step += stage;
  run.offset += factors_offset<T>(params, slot, stage);
  if (run.step >= params.scheduler.steps) return;
  if (T::kLoop == planning::HopperKernel::microscaled && scales.bytes != 0) {
    if (!kPrefetch) gather_scales<4>(scales, run, lane / 8);
    __threadfence_block();  // the barrier's arrival follows only asynchronous copies
  } else if (kPrefetch || scales.quads) {
    move_scales<kPrefetch ? Move::prefetch : Move::quad, kMost, 16, 16>(scales, run, lane / 2);
  } else {
    move_scales<Move::word, kMost, 4, 16>(scales, run, lane / 8);
  }
}

template <class T, bool kPrefetch>
__device__ __forceinline__ void move_chunk(const Params& params, const Work& work, int step, int slot,
                                           int lane) {
  if constexpr (T::kTokenFactors > 0) {
    const int tokens = min(T::kTokens, work.end - work.token);
    move_factors<T, kPrefetch, T::kTokens>(params, params.token_factors,
                                           {work.batch, step, work.token, tokens, 0}, slot, lane);
  }
  const int weights = min(T::kWeightFactors, params.n - work.weight);
  move_factors<T, kPrefetch, T::kWeightFactors>(
      params, params.weight_factors, {work.batch, step, work.weight, weights, 16 * T::kTokenFactors}, slot,
      lane);
}

template <class T>
__device__ __forceinline__ void widen_factors(const Params& params, int slot, int lane) {
  ptx::wait_for_words();
  __syncwarp();
#pragma unroll 1
  for (int i = lane; i < 2 * T::kTokens; i += 32) {
    const int token = i % T::kTokens;
    const int first = i / T::kTokens * 4;
    const auto words = core::bit_cast<std::array<uint32_t, 4>>(
        shared_at<uint4>(factors_offset<T>(params, slot, first) + 16 * token));
#pragma unroll
    for (int block = 0; block < 16; ++block) {
      shared_at<float>(widened_offset<T>(factors_offset<T>(params, slot, first), block / 4, block % 4) +
                       4 * token) = e8m0_to_float(words[block / 4], block % 4);
    }
  }
  __threadfence_block();
}

// Chunks start at multiples of their length, wherever a part of K starts.
template <class T>
__device__ __forceinline__ void load_factors(const Params& params, const Seat& seat, int lane) {
  constexpr int kChunk = planning::kFactorStages;
  const WorkList<T> list(params, seat);
  const int start = seat.steps.first / kChunk * kChunk;
  if (list.known_at_once()) {
    const Work first = params.scheduler.work(seat, seat.cluster);
#pragma unroll 1
    for (int step = start; step < min(start + 2 * kChunk, seat.steps.first + seat.steps.count);
         step += kChunk)
      move_chunk<T, true>(params, first, step, 0, lane);
  }

  Ring ring(params, kFactorPairs, 2);
  list.for_each([&](int tile) {
    const Work work = list.work(tile);
    ptx::wait_for_previous_grid();
#pragma unroll 1
    for (int step = start; step < seat.steps.first + seat.steps.count; step += kChunk, ring.advance()) {
      ring.wait_empty();
      // The shuffle keeps all that depends on the lane inside the loop, where it needs few registers.
      constexpr bool kRoomy = T::kPromoted && !T::kStreaming && T::kProducerRegisters >= 40;
      move_chunk<T, false>(params, work, step, ring.slot(), kRoomy ? lane : __shfl_sync(~0U, lane, lane));
      if constexpr (T::kWidensFactors) widen_factors<T>(params, ring.slot(), lane);
      __syncwarp();
      ptx::barrier_arrive_after_copies(ring.full());
    }
  });
  ptx::wait_for_words();
}

}  // namespace lowmm::cuda::hopper
