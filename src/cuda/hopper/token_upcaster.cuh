// A few MXFP4 or NVFP4 tokens are upcast to BF16 in the ring itself, which saves a launch. The consumers do
// it, since they are idle before the first stage. So the ring must hold all of a CTA's stages.
#pragma once

#include "cuda/convert/row_reader.cuh"
#include "cuda/hopper/shared.cuh"
#include "cuda/hopper/staging.hpp"
#include "cuda/icache_warmup.cuh"
#include "cuda/ptx/tma.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class TokenUpcaster {
 public:
  __device__ TokenUpcaster(const Params& params, const CtaCoord& cta)
      : params_(params),
        steps_(cta.steps),
        batch_(params.scheduler.batch_tiles.quotient(cta.cluster)),
        vectors_(params.narrow_tokens.count.value() * cta.steps.count * kStageVectors) {}

  // Runs in place of the consumers' wait_for_previous_grid().
  __device__ __forceinline__ void run() const {
    const Gain& gain = params_.narrow_tokens.gain;
    const auto thread = static_cast<int>(threadIdx.x);
    ptx::prefetch_word(Gain::address(gain.a, batch_), gain.a.present());
    ptx::prefetch_word(Gain::address(gain.w, batch_), gain.w.present());
    after_previous_grid(/*icache_warmup=*/true, [&](bool live) {
      // The last warp has the fewest vectors.
      if (live && thread >= kThreads - T::kBlockM)
        shared_at<float>(EpilogueScales<T>(params_).token_scales + 4 * (kThreads - 1 - thread)) =
            gain.at(batch_);
#pragma unroll 1
      for (int first = thread; first < vectors_; first += kInFlight * kThreads) upcast(first, live);
    });
    ptx::fence_async_proxy();
    ptx::sync_threads(kBarrier, kThreads);
  }

 private:
  using Reader = RowReader<DType::e2m1, false>;

  static constexpr int kThreads = 32 * T::kWarps;
  static constexpr int kStageVectors = core::AtomLayout::kDepth / kRowVector;
  static constexpr int kInFlight = 3;
  static constexpr int kBarrier = T::kWarpgroups + 1;  // lower named barriers are the warpgroups'

  // Vectors count through a token's stage, then through the tokens, and then through the stages.
  __device__ __forceinline__ void upcast(int first, bool live) const {
    const NarrowTokens& tokens = params_.narrow_tokens;
    const int within = first & (kStageVectors - 1);
    Reader::Vector vectors[kInFlight]{};
    int offsets[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const bool exists = first + i * kThreads < vectors_;
      int token = (first + i * kThreads) >> trailing_zeros(kStageVectors);
      const int slot = tokens.count.divide(token);
      const auto column =
          static_cast<uint32_t>(((steps_.first + slot) * kStageVectors + within) * kRowVector);
      const Reader reader(tokens.rows, batch_, token);
      offsets[i] = slot * T::kSlotBytes + upcast_offset(T::kBlockM, token, within);
      if (!live && exists) reader.prefetch(column);
      if (live && exists && column < reader.k()) vectors[i] = reader.load(column);
    }
    const Reader any(tokens.rows, 0, 0);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kThreads >= vectors_) return;
#pragma unroll
      for (int half = 0; half < 2; ++half)
        shared_at<uint4>(offsets[i] ^ 16 * half) = core::bit_cast<uint4>(any.upcast(vectors[i], half));
    }
  }

  const Params& params_;
  Steps steps_;
  int batch_;
  int vectors_;
};

}  // namespace lowmm::cuda::hopper
