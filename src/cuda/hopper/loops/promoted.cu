// The FP8 main loop with promotion: each stage accumulates in scratch registers, and is then added in FP32.
#include <type_traits>

#include "cuda/hopper/family.cuh"
#include "cuda/hopper/loops/span_mask.cuh"
#include "cuda/hopper/loops/stages.cuh"
#include "plan/kernels/promoted.hpp"

namespace lowmm::cuda::hopper {

template <class T>
class PromotedLoop {
 public:
  __device__ PromotedLoop(const Params& params, const CtaCoord& cta, const Consumer& self)
      : params_(params), self_(self), stages_(params, cta, self), block_scales_(params, cta, self) {}

  __device__ __forceinline__ void keep_to(const GroupRows& span) { mask_ = SpanMask<T>(span); }

  template <class Idle>
  __device__ __forceinline__ void run(typename T::Acc& acc, Steps steps, Idle /*between_stages*/) {
    if constexpr (T::kScalesBoth) {
      sum<ptx::MmaType::e4m3_e4m3, true>(acc, steps);
      // An empty group has read the scales of another.
      if (T::kSpans && mask_.is_empty()) clear<T>(acc);
    } else {
      sum_any_type(acc, steps);
    }
  }

 private:
  __device__ __forceinline__ void sum_any_type(typename T::Acc& acc, Steps steps) {
    using enum ptx::MmaType;
    const ptx::MmaType type = params_.mma_type;
    if constexpr (T::kScalesWeightRows)
      return type == e4m3_e4m3 ? sum<e4m3_e4m3, true>(acc, steps) : sum<e4m3_e5m2, true>(acc, steps);
    // Block scales come only with E4M3. Mixed pairs without them multiply by the ones of set_up_shared().
    if (T::kConvolves || (type == e4m3_e4m3 && !params_.has_block_scales))
      return sum<e4m3_e4m3, false>(acc, steps);
    if (type == e4m3_e4m3) return sum<e4m3_e4m3, true>(acc, steps);
    // Large MXFP4 weights come as E5M2.
    if constexpr (!T::kStreaming && !T::kActivates) {
      if (type == e4m3_e5m2 && !params_.has_block_scales) return sum<e4m3_e5m2, false>(acc, steps);
    }
    if (type == e4m3_e5m2) return sum<e4m3_e5m2, true>(acc, steps);
    if (type == e5m2_e4m3) return sum<e5m2_e4m3, true>(acc, steps);
    sum<e5m2_e5m2, false>(acc, steps);
  }

  using MmaAcc = typename T::MmaAcc;
  static constexpr bool kHasBothRuns = T::kGated && !T::kSwapAB;

  // One stage's block scales. Each run of the tile's weights lies within one block.
  struct BlockScales {
    int offset;
    float weight;
    float up_weight;               // where a thread has both runs
    float rows[2 * T::kMmaTiles];  // of this thread's rows, where those have scales
  };

  template <ptx::MmaType kType, bool kScaled>
  __device__ __forceinline__ void sum(typename T::Acc& acc, Steps steps) {
    clear<T>(acc);
    if constexpr (T::kHalo) {
      promote_taps(acc, steps);
    } else if constexpr (T::kInFlight == 2) {
      promote_overlapped<kType, kScaled>(acc[0], steps);
    } else {
      promote_in_turns<kType, kScaled>(acc, steps);
    }
    if (kScaled) block_scales_.finish();
  }

  template <ptx::MmaType kType>
  __device__ __forceinline__ void start(MmaAcc& scratch, const Stage& stage, int mma) const {
    stages_.template start<kType, 1>(&scratch, stage, mma, false);
  }

  // Another warpgroup keeps the tensor cores busy during the promotion. A warpgroup has little time between
  // its wgmmas, so it tests the next stage's mbarrier and reads its scales a stage ahead.
  template <ptx::MmaType kType, bool kScaled>
  __device__ __forceinline__ void promote_in_turns(typename T::Acc& acc, Steps steps) {
    static_assert(T::kKSlices == 1);
    const int end = steps.first + steps.count;
    bool next_is_full = false;
    int step = steps.first;
#pragma unroll 1
    do {
      if (kScaled) block_scales_.reach(step, steps);
      const int chunk_end = kScaled ? min(end, (step | (planning::kScaleChunkStages - 1)) + 1) : end;
      BlockScales next = block_scales_of<kScaled>(step);
#pragma unroll 1
      do {
        const Stage stage = stages_.take(next_is_full);
        if constexpr (T::kSpans) mask_.apply(stage.slot, step);
        const BlockScales block_scales = next;
#pragma unroll
        for (int mma = 0; mma < T::kMmaTiles; ++mma) {
          MmaAcc scratch;
          start<kType>(scratch, stage, mma);
          const bool last = mma + 1 == T::kMmaTiles;
          if (last) {
            next_is_full = stages_.next_is_full();
            next = block_scales_of<kScaled>(step + 1 < chunk_end ? step + 1 : step);
          }
          add_stage<kScaled, 0>(acc[mma], scratch, block_scales, mma, stage.slot, last);
        }
      } while (++step < chunk_end);
    } while (kScaled && step < end);
  }

  // The same, a halo at a time.
  __device__ __forceinline__ void promote_taps(typename T::Acc& acc, Steps steps) {
    bool known_full = false;
#pragma unroll 1
    for (int left = steps.count; left > 0; left -= params_.halo.taps) {
      stages_.for_each_tap(known_full, [&](const Stage& stage, auto k_steps) {
        bool next_is_full = false;
#pragma unroll
        for (int mma = 0; mma < T::kMmaTiles; ++mma) {
          MmaAcc scratch;
          stages_.template start<ptx::MmaType::e4m3_e4m3, 1, k_steps.value>(&scratch, stage, mma, false);
          const bool last = mma + 1 == T::kMmaTiles;
          if (last) next_is_full = stages_.next_is_full();
          add_stage<false, 0>(acc[mma], scratch, block_scales_of<false>(0), mma, stage.slot, last);
        }
        return next_is_full;
      });
    }
  }

  // The next stage's wgmmas run during the promotion.
  template <ptx::MmaType kType, bool kScaled>
  __device__ __forceinline__ void promote_overlapped(MmaAcc& acc, Steps steps) {
    const auto begin = [&](MmaAcc& scratch, int at) {
      const Stage stage = stages_.take();
      if constexpr (T::kSpans) mask_.apply(stage.slot, at);
      start<kType>(scratch, stage, 0);
      return stage.slot;
    };
    const auto end = [&](MmaAcc& scratch, int slot, int at, auto still_in_flight) {
      if (kScaled) block_scales_.reach(at, steps);
      add_stage<kScaled, still_in_flight.value>(acc, scratch, block_scales_of<kScaled>(at), 0, slot, true);
    };
    constexpr std::integral_constant<int, 0> kNone;
    constexpr std::integral_constant<int, 1> kOne;
    const int last = steps.first + steps.count - 1;
    MmaAcc even;
    MmaAcc odd;
    int even_slot = begin(even, steps.first);
    int step = steps.first;
    // Without uniform(), ptxas moves each descriptor between ordinary and uniform registers.
#pragma unroll 1
    for (; uniform(last - step) >= 2; step += 2) {
      const int odd_slot = begin(odd, step + 1);
      end(even, even_slot, step, kOne);
      even_slot = begin(even, step + 2);
      end(odd, odd_slot, step + 1, kOne);
    }
    if (step < last) {
      const int odd_slot = begin(odd, step + 1);
      end(even, even_slot, step, kOne);
      end(odd, odd_slot, step + 1, kNone);
    } else {
      end(even, even_slot, step, kNone);
    }
  }

  template <bool kScaled>
  __device__ __forceinline__ static float scale_at(int offset, int entry = 0) {
    return kScaled ? shared_at<float>(offset + (T::kTmaBlockScales ? kBoxedScalePitch : 16) * entry) : 1.0F;
  }

  template <bool kScaled>
  __device__ __forceinline__ BlockScales block_scales_of(int step) const {
    constexpr bool kByRow = kScaled && (!T::kSwapAB || T::kScalesWeightRows);
    constexpr bool kByBlock = kScaled && !T::kScalesWeightRows && !T::kScalesBoth;
    const bool has_up_rows = T::kGated && T::kSwapAB && self_.row<T>(0) >= T::kWeightRun;
    const int weight = block_scales_.weight_offset(step) + (has_up_rows ? kUpScaleBytes<T> : 0);
    BlockScales block_scales{block_scales_.offset(step), scale_at<kByBlock>(weight),
                             scale_at < kByBlock && kHasBothRuns > (weight + kUpScaleBytes<T>)};
    // A thread's rows are a multiple of 8 apart, so they share their swizzle.
    const int row = self_.row<T>(0);
    const int first =
        T::kTmaBlockScales ? boxed_scale_offset(block_scales.offset, row) : block_scales.offset + 16 * row;
#pragma unroll
    for (int i = 0; i < 2 * T::kMmaTiles; ++i)
      block_scales.rows[i] = scale_at<kByRow>(first, i / 2 * planning::kMmaRows + i % 2 * 8);
    return block_scales;
  }

  template <bool kScaled, int kStillInFlight>
  __device__ __forceinline__ void add_stage(MmaAcc& acc, MmaAcc& scratch, const BlockScales& block_scales,
                                            int mma, int slot, bool frees_slot) const {
    constexpr bool kByColumn = kScaled && (T::kScalesBoth || (T::kSwapAB && !T::kScalesWeightRows));
    const int columns = block_scales.offset + (T::kScalesBoth ? 16 * T::kABlockScales : 0);
    float upper = block_scales.weight * block_scales.rows[2 * mma];
    float lower = block_scales.weight * block_scales.rows[2 * mma + 1];
    ptx::wgmma_wait<kStillInFlight>();
    ptx::pin(scratch);
    if (frees_slot) stages_.release(slot);
#pragma unroll
    for (int unit = 0; unit < T::kUnits; ++unit) {
      if (kHasBothRuns && unit == T::kUnits / 2) {
        upper = block_scales.up_weight * block_scales.rows[2 * mma];
        lower = block_scales.up_weight * block_scales.rows[2 * mma + 1];
      }
      const float left = scale_at<kByColumn>(columns, self_.column(unit));
      const float right = scale_at<kByColumn>(columns, self_.column(unit) + 1);
      acc[4 * unit] += upper * left * scratch[4 * unit];
      acc[4 * unit + 1] += upper * right * scratch[4 * unit + 1];
      acc[4 * unit + 2] += lower * left * scratch[4 * unit + 2];
      acc[4 * unit + 3] += lower * right * scratch[4 * unit + 3];
    }
  }

  const Params& params_;
  Consumer self_;
  StageReader<T> stages_;
  BlockScaleReader<T> block_scales_;
  SpanMask<T> mask_;
};

struct Promoted {
  static constexpr auto kKernels = planning::kernels::kPromoted;
  template <class T>
  using Loop = PromotedLoop<T>;
};
const Instantiation<Promoted> kInstantiation;

}  // namespace lowmm::cuda::hopper
