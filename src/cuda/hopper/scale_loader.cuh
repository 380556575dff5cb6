// The two producer warps that bring scales and the bias into shared memory ahead of their use.
// Scales may have any strides. Rows past the edge are stale or zero, and their results are never stored.
#pragma once

#include "cuda/epilogue.cuh"
#include "cuda/hopper/work_list.cuh"

#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/global_load.cuh"
#include "cuda/ptx/stopwatch.cuh"
#include "cuda/ptx/tma.cuh"

namespace lowmm::cuda::hopper {

enum class Move : uint8_t { word, quad };

// Where one lane's scales come from and go to. Entry i belongs to row `origin` + i.
struct ScaleRun {
  int batch;
  int step;
  int origin;
  int count;
  int offset;
  bool constant;
};

// Copies scales first, first + kStride, ... of a run of at most kMost, kPitch bytes apart in shared memory.
// Unless `live`, the same code only prefetches them, which warms the instruction cache too. The PDL wait
// comes as late as it can, since at small M the first MMA waits for these scales.
template <Move kMove, int kMost, int kStride, int kPitch>
__device__ __forceinline__ void move_scales(const Scales& scales, const ScaleRun& run, int first, bool live) {
  if (scales.data == nullptr) return;
  const std::byte* base = scales.data + run.batch * scales.batch_stride + run.step * scales.step_stride;
  const uint32_t to = shared_address(run.offset + kPitch * first);
  const int copies = live ? run.count - first : 0;
  const int prefetches = live ? 0 : run.count - first;
  const auto from = [&](int i) {
    return base + (static_cast<uint32_t>(run.origin + first + i) >> scales.row_shift) * scales.row_stride;
  };
  constexpr int kBatch = std::min(ceil_div(kMost, kStride), 4);
#pragma unroll 1
  for (int i = 0; i < kMost; i += kBatch * kStride) {
    const std::byte* sources[kBatch];
#pragma unroll
    for (int j = 0; j < kBatch; ++j) sources[j] = from(i + j * kStride);
    if (live && !run.constant) ptx::wait_for_previous_grid();
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      const int entry = i + j * kStride;
      ptx::prefetch_word(sources[j], entry < prefetches);
      ptx::copy_words<kMove == Move::quad ? 4 : 1>(to + kPitch * entry, sources[j], entry < copies);
    }
  }
}

// Calls visit(work, live) for each tile. If the first is known at once, an icache warm-up pass precedes it.
template <class T, class Visit>
__device__ __forceinline__ void for_each_work(const Params& params, const CtaCoord& cta, Visit visit) {
  const WorkList<T> list(params, cta);
  // With three consumer warpgroups, the producers have no register for the warm-up.
  bool live = !list.known_at_once() || T::kWarpgroups == 3;
#pragma unroll 1
  for (int tile = cta.cluster; tile < list.count(); live = true) {
    visit(list.work(tile), live);
    if (live) tile += params.scheduler.clusters;
  }
}

// The row of W for a row of the tile.
template <class T>
__device__ __forceinline__ int weight_row(const Params& params, const Work& work, int row) {
  return T::kGated ? gated_row<T>(params, work.weight + row) + row % T::kWeightRun : work.weight + row;
}

// Returns a little before the tensor cores could end a tile at their peak rate. What L2 gets any earlier, the
// operands evict again.
template <class T>
__device__ __forceinline__ void sleep_through_main_loop(int steps) {
  constexpr int kStageCycles = T::kTokenBoxes * T::kBlockM * T::kBlockN / 32;
  constexpr int kLeadCycles = 6000;
  ptx::Stopwatch().sleep_until(min(steps, 1 << 16) * kStageCycles - kLeadCycles, /*nap_ns=*/500);
}

// Asks L2 for a tile of a 16-bit addend.
template <class T>
__device__ __forceinline__ void prefetch_addend(const Params& params, const Work& work, int weights,
                                                int lane) {
  const int weight = lane % 4 * 64;
  const TokenPlace place = place_of<T>(params, work, work.token + lane / 4);
  const uint16_t* from =
      static_cast<const uint16_t*>(params.out.addend().data) + place.offset + work.weight + weight;
#pragma unroll 1
  for (int token = 0; token < min(place.left, T::kBlockM); token += 8, from += place.down)
    ptx::prefetch_word(from, weight < weights);
}

// Loads each tile's coordinates, token scales, weight scales and bias.
template <class T>
__device__ __forceinline__ void load_epilogue_scales(const Params& params, const CtaCoord& cta, int lane) {
  const EpilogueScales<T> epilogue_scales(params);
  Ring ring(params, kEpilogueScalePair, 1);
  for_each_work<T>(params, cta, [&](const Work& work, bool live) {
    ring.wait_empty();
    if (lane == 0) shared_at<Work>(params.shared.work) = work;
    const int tokens = min(T::kBlockM, work.end - work.token);
    const int weights = min(T::kBlockN, params.n - work.weight);
    move_scales<Move::word, T::kBlockM, 32, 4>(
        params.token_scales, {work.batch, 0, work.token, tokens, epilogue_scales.token_scales, false}, lane,
        live);
#pragma unroll 1
    for (int run = 0; run < T::kBlockN; run += T::kWeightRun) {
      move_scales<Move::word, T::kWeightRun, 32, 4>(
          params.weight_scales,
          {work.batch, 0, weight_row<T>(params, work, run), min(weights - run, T::kWeightRun),
           epilogue_scales.weight_scales + 4 * run, false},
          lane, live);
    }
    if (!live) return;
    ptx::wait_for_previous_grid();
    if (has_token_bias<T>(params)) {
#pragma unroll 1
      for (int i = lane; i < tokens; i += 32) {
        shared_at<float>(epilogue_scales.token_scales + 4 * i) =
            load_float(params.bias.data, params.bias.type, params.bias.index(0, work.token + i, 0));
      }
    } else if (params.bias.present()) {
#pragma unroll 1
      for (int i = lane; i < T::kBlockN; i += 32) {
        const int64_t index =
            params.bias.index(work.batch, 0, min(weight_row<T>(params, work, i), params.n - 1));
        shared_at<float>(epilogue_scales.bias + 4 * i) =
            load_float(params.bias.data, params.bias.type, index);
      }
    }
    ptx::wait_for_words();
    ptx::barrier_arrive(ring.full());
    ring.advance();
    if (T::kBlockM >= 96 && !T::kActivates && params.tma_store && params.out.accumulate) {
      if (!params.has_groups) sleep_through_main_loop<T>(cta.steps.count);
      prefetch_addend<T>(params, work, weights, lane);
    }
  });
}

// Gathers each word of E8M0 scales from its bytes. Those past K stand for ones.
template <int kStride>
__device__ __forceinline__ void gather_scales(const Scales& scales, const ScaleRun& run, int first) {
  const auto* base = reinterpret_cast<const uint8_t*>(scales.data) + run.batch * scales.batch_stride;
  base += 4 * run.step * scales.step_stride;
  const int blocks = scales.bytes - 4 * run.step;
  const auto word_of = [&](int i) {
    const uint8_t* byte = base + (run.origin + min(i, run.count - 1)) * scales.row_stride;
    uint32_t word = 0;
#pragma unroll
    for (int block = 0; block < 4; ++block, byte += scales.step_stride)
      word |= (block < blocks ? *byte : 127U) << 8 * block;
    return word;
  };
  if (!run.constant) ptx::wait_for_previous_grid();
#pragma unroll 1
  for (int i = first; i < run.count; i += 2 * kStride) {
    const uint32_t words[2] = {word_of(i), word_of(i + kStride)};
    shared_at<uint32_t>(run.offset + 16 * i) = words[0];
    if (i + kStride < run.count) shared_at<uint32_t>(run.offset + 16 * (i + kStride)) = words[1];
  }
}

// Loads a chunk of the block scales of the MMA's rows, by TMA if their layout allows. cp.async costs a large
// GEMM 3%, even in 16-byte copies.
template <class T>
__device__ __forceinline__ void move_box(const Params& params, const Scales& scales, ScaleRun run, int slot,
                                         int lane, bool live) {
  const int to = block_scales_offset<T>(params, slot, 0);
  if (params.has_block_scale_map) {
    const ptx::Box box{run.step, run.origin, scales.batch_stride != 0 ? run.batch : 0};
    if (live && !run.constant) ptx::wait_for_previous_grid();
    if (!ptx::elect_one()) return;
    if (!live) return ptx::prefetch_box(params.block_scale_map, box);
    ptx::fence_async_proxy();  // the consumers have read this slot with ordinary loads
    const uint32_t full = Ring(params, kBlockScalePairs, 2, slot).full();
    ptx::barrier_expect(full, T::kRows * kBoxedScalePitch);
    return ptx::load_box(shared_address(to), params.block_scale_map, box, full);
  }
  run.step += lane % 8;
  if (run.step >= params.scheduler.steps) return;
#pragma unroll 1
  for (int row = lane / 8; row < 8; row += 4) {
    run.offset = boxed_scale_offset(to + 4 * (lane % 8), row) - row * kBoxedScalePitch;
    move_scales<Move::word, T::kRows, 8, kBoxedScalePitch>(scales, run, row, live);
  }
}

// One operand's block scales for the chunk of stages from `run.step`. Adjacent lanes take adjacent
// stages, which share a sector.
template <class T, bool kWeights>
__device__ __forceinline__ void move_block_scales(const Params& params, ScaleRun run, int slot, int lane,
                                                  bool live) {
  constexpr int kMost = kWeights ? T::kWBlockScales : T::kABlockScales;
  const Scales& scales = kWeights ? params.w_block_scales : params.a_block_scales;
  if constexpr (T::kTmaBlockScales && kWeights == T::kSwapAB) {
    move_box<T>(params, scales, run, slot, lane, live);
  } else {
    const int stage = scales.quads ? lane % 2 * 4 : lane % 8;
    run.step += stage;
    run.offset = kWeights ? w_block_scales_offset<T>(params, slot, stage)
                          : block_scales_offset<T>(params, slot, stage);
    if (run.step >= params.scheduler.steps) return;
    if (T::kLoop == planning::HopperKernel::microscaled && scales.bytes != 0) {
      if (live) gather_scales<4>(scales, run, lane / 8);
    } else if (kWeights && T::kGated) {
      // Each of the two runs lies within one block.
      run.origin = gated_row<T>(params, run.origin + lane / 8 * T::kWeightRun);
      run.offset += lane / 8 * kUpScaleBytes<T>;
      run.count = lane / 8 < run.count ? 1 : 0;
      move_scales<Move::word, 1, 1, 16>(scales, run, 0, live);
    } else if (scales.quads) {
      move_scales<Move::quad, kMost, 16, 16>(scales, run, lane / 2, live);
    } else {
      move_scales<Move::word, kMost, 4, 16>(scales, run, lane / 8, live);
    }
  }
}

template <class T>
__device__ __forceinline__ void move_chunk(const Params& params, const Work& work, int step, int slot,
                                           int lane, bool live) {
  if constexpr (T::kWBlockScales > 0) {
    const int weights = min(T::kWBlockScales, params.n - work.weight);
    move_block_scales<T, true>(params, {work.batch, step, work.weight, weights, 0, params.weights.constant},
                               slot, lane, live);
  }
  if constexpr (T::kABlockScales > 0) {
    const int tokens = min(T::kBlockM, work.end - work.token);
    move_block_scales<T, false>(params, {work.batch, step, work.token, tokens, 0, false}, slot, lane, live);
  }
}

// Chunks start at multiples of their length, wherever the CTA's split-K range starts.
template <class T>
__device__ __forceinline__ void load_block_scales(const Params& params, const CtaCoord& cta, int lane) {
  constexpr int kChunk = planning::kScaleChunkStages;
  // Where registers are few, a shuffle stops the compiler from hoisting what depends on the lane.
  constexpr bool kRoomy = !T::kTradesRegisters ||
                          (T::kLoop != planning::HopperKernel::microscaled && T::kProducerRegisters >= 40);
  Ring ring(params, kBlockScalePairs, 2);
  for_each_work<T>(params, cta, [&](const Work& work, bool live) {
    const Steps steps = T::kSpans ? steps_of<T>(params, group_of(params, work)) : cta.steps;
    const int start = steps.first / kChunk * kChunk;
    const int end = min(steps.first + steps.count, live ? INT32_MAX : start + 2 * kChunk);
#pragma unroll 1
    for (int step = start; step < end; step += kChunk) {
      ring.wait_empty();
      move_chunk<T>(params, work, step, ring.slot(), kRoomy ? lane : __shfl_sync(~0U, lane, lane), live);
      __syncwarp();
      if (!live) continue;
      if (T::kLoop == planning::HopperKernel::microscaled &&
          (params.a_block_scales.bytes | params.w_block_scales.bytes) != 0) {
        // barrier_arrive_after_copies() is ordered after cp.async alone, and not after the gather's stores.
        ptx::wait_for_words();
        ptx::barrier_arrive(ring.full());
      } else {
        ptx::barrier_arrive_after_copies(ring.full());
      }
      ring.advance();
    }
  });
  ptx::wait_for_words();
}

}  // namespace lowmm::cuda::hopper
