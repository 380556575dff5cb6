// The Hopper epilogue. Split-K partials go through distributed shared memory to the CTA that reduces them.
// Other accumulators get their scales and bias in registers, and leave by TMA stores or by masked stores.
#pragma once

#include "cuda/hopper/box_store.cuh"
#include "cuda/hopper/fused_endings.cuh"
#include "cuda/hopper/masked_store.cuh"
#include "cuda/hopper/planar_store.cuh"
#include "cuda/hopper/split_k_reduce.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace lowmm::cuda::hopper {

// Stands in for SplitKReduce in tiled kernels, which have no split-K.
struct NoSplitKReduce {
  __device__ NoSplitKReduce(const Params& /*params*/, const CtaCoord& /*cta*/, const Consumer& /*self*/) {}
};

template <class T>
class Epilogue {
 public:
  __device__ Epilogue(const Params& params, const CtaCoord& cta, const Consumer& self)
      : params_(params),
        cta_(cta),
        self_(self),
        boxes_(params, self),
        reduce_(params, cta, self),
        epilogue_scales_(params, kEpilogueScalePair, 1) {}

  // The main loop calls this after each stage, while the tensor cores are busy.
  __device__ __forceinline__ void between_stages() { boxes_.send_one_held(); }

  __device__ __forceinline__ void run(typename T::Acc& acc) {
    boxes_.send_all_held();
    if (params_.reuse_ring) announce_ring_is_read();
    epilogue_scales_.wait_full();
    const Work work = announced_work();
    if (acc_is_integer<T>(params_)) convert_integers(acc);
    if (params_.has_epilogue_scales) {
#pragma unroll
      for (int mma = 0; mma < T::kMmaTiles; ++mma) {
        if (mma > 0) __syncwarp();  // keeps ptxas from mixing the MMA tiles, which spills
        has_token_bias<T>(params_) ? apply_scales<true>(acc[mma], mma) : apply_scales<false>(acc[mma], mma);
      }
    }
    ptx::barrier_arrive(epilogue_scales_.empty());
    epilogue_scales_.advance();
    if constexpr (T::kActivates) {
      const auto units = activated<T>(params_, acc);
      wait_until_ring_is_read();
      boxes_.store_narrow([&](int mma, int unit) { return units[mma][unit]; },
                          {work.batch, work.token, T::kGated ? work.weight / 2 : work.weight, work.end});
    } else {
      store(acc, work);
    }
  }

  // The split-K epilogue, in place of run() and finish_stores(), where Params::split_k_epilogue holds.
  __device__ __forceinline__ void add_parts(const typename T::Acc& acc) const {
    if (params_.reuse_ring) announce_ring_is_read();
    reduce_.send(acc[0], [&] { wait_until_ring_is_read(); });
    epilogue_scales_.wait_full();
    reduce_.add_up(announced_work());
  }

  // In place of run(), with nothing to store.
  __device__ __forceinline__ void skip() {
    if (params_.reuse_ring) announce_ring_is_read();
    epilogue_scales_.wait_full();
    ptx::barrier_arrive(epilogue_scales_.empty());
    epilogue_scales_.advance();
  }

  __device__ __forceinline__ void finish_stores() {
    boxes_.send_all_held();
    if (params_.tma_store) boxes_.drain();
  }

 private:
  using MmaAcc = typename T::MmaAcc;

  __device__ __forceinline__ void store(typename T::Acc& acc, const Work& work) {
    wait_until_ring_is_read();
    if (params_.tma_store) {
      // Without clips_stores, TMA clips at the matrix's edge, but not at a masked group's.
      if (T::kHalo || params_.clips_stores || work.end == params_.scheduler.tokens ||
          work.token + T::kBlockM <= work.end) {
        if (params_.out.accumulate) add_addend<T>(params_, self_, work, acc);
        return boxes_.store(acc, work);
      }
      boxes_.drain();
      ptx::sync_warpgroup(1 + self_.warpgroup);
    }
    if (T::kHalo || (T::kWindows && params_.planar_store)) {
      store_planes<T>(params_, self_, acc, work);
    } else {
      MaskedStore<T>(params_, self_).run(acc, work);
    }
    boxes_.hold_nothing();
  }

  // The tile's coordinates, from a producer warp: computing them here would stall the tensor cores.
  __device__ __forceinline__ Work announced_work() const {
    const Work work = shared_at<Work>(params_.shared.work);
    if constexpr (!T::kDefersStores) return work;
    return {uniform(work.batch), uniform(work.token), uniform(work.weight), uniform(work.end)};
  }

  // Each lane arrives on this CTA's mbarrier, and one lane on that of each other split-K CTA of the tile.
  __device__ __forceinline__ void announce_ring_is_read() const {
    const Scheduler& scheduler = params_.scheduler;
    const uint32_t barrier = Ring(params_, kEpiloguePair, 1).empty();
    ptx::barrier_arrive(barrier);
    if constexpr (T::kLoadsFromRing) {
      __syncwarp();
      if (scheduler.split_k.value() > 1) ptx::release_to_cluster();
    }
    // Without multicast, the CTA's place in its cluster needs no register through the main loop.
    const int rank = T::kMayMulticast ? scheduler.rank(cta_.m, cta_.n, self_.lane) : self_.lane;
    const int part = T::kMayMulticast ? cta_.part : ptx::cluster_rank();
    if (self_.lane < scheduler.split_k.value() && self_.lane != part)
      ptx::barrier_arrive_in_cluster(ptx::in_cta(barrier, rank));
    __syncwarp();
  }

  __device__ __forceinline__ void wait_until_ring_is_read() const {
    if (params_.reuse_ring) ptx::barrier_wait_in_cluster(Ring(params_, kEpiloguePair, 1).empty(), 0);
  }

  __device__ __forceinline__ static void convert_integers(typename T::Acc& acc) {
#pragma unroll
    for (MmaAcc& mma : acc) {
#pragma unroll
      for (float& sum : mma) sum = static_cast<float>(__float_as_int(sum));
      ptx::pin(mma);  // or the other types would pay for the conversion too
    }
  }

  template <bool kTokenBias>
  __device__ __forceinline__ void apply_scales(MmaAcc& acc, int mma) const {
    const EpilogueScales<T> epilogue_scales(params_);
    const int row = 4 * self_.row<T>(mma);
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
      constexpr bool kSwap = T::kSwapAB;
      const float4 token =
          kSwap ? by_column(epilogue_scales.token_scales, unit) : by_row(epilogue_scales.token_scales);
      const float4 weight =
          kSwap ? by_row(epilogue_scales.weight_scales) : by_column(epilogue_scales.weight_scales, unit);
      const float4 bias = kSwap ? by_row(epilogue_scales.bias) : by_column(epilogue_scales.bias, unit);
      float* four = &acc[4 * unit];
      const auto apply = [](float& sum, float by_token, float by_weight, float addend) {
        sum = kTokenBias ? sum + by_token : fmaf(sum * by_token, by_weight, addend);
      };
      apply(four[0], token.x, weight.x, bias.x);
      apply(four[1], token.y, weight.y, bias.y);
      apply(four[2], token.z, weight.z, bias.z);
      apply(four[3], token.w, weight.w, bias.w);
    }
  }

  const Params& params_;
  CtaCoord cta_;
  Consumer self_;
  BoxStore<OutputTile<T>> boxes_;
  std::conditional_t<T::kStreaming, SplitKReduce<T>, NoSplitKReduce> reduce_;
  Ring epilogue_scales_;
};

}  // namespace lowmm::cuda::hopper
