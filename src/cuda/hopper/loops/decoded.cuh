// 16-bit tokens against narrower weights, which pass through registers. A warpgroup decodes one batch of
// fragments while the tensor cores work on the one before.
#pragma once

#include <type_traits>

#include "cuda/hopper/loops/decoders.cuh"
#include "cuda/hopper/loops/stages.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class DecodedLoop {
 public:
  __device__ DecodedLoop(const Params& params, const Seat& seat, const Consumer& self)
      : params_(params),
        self_(self),
        stages_(params, seat, self),
        factors_(params, seat, self),
        tiles_(params) {}

  template <class Idle>
  __device__ __forceinline__ void run(typename T::Sums& sums, Steps steps, Idle between_stages) {
    const Work work = tiles_.next(params_.decoder == Decoder::int4_mixed && params_.atoms.groups == 0);
    if (params_.mma_type == ptx::MmaType::bf16) return run_as<DType::bf16>(sums, work, steps, between_stages);
    run_as<DType::f16>(sums, work, steps, between_stages);
  }

 private:
  static constexpr int kSteps = core::AtomLayout::kSteps;
  static constexpr int kBatchSteps = T::kFragmentBatch / T::kSlabs;

  using Batch = std::array<ptx::Fragment, T::kFragmentBatch>;

  template <DType kType, class... Arguments>
  __device__ __forceinline__ void run_as(Arguments&... arguments) {
    const Decoder decoder = params_.decoder;
    if (decoder == Decoder::int4_g128) return sum<Int4Decoder<kType, true>>(arguments...);
    if (decoder == Decoder::int4_groups) return sum<Int4Decoder<kType, false>>(arguments...);
    // With more tokens the tensor cores hide a second multiplication.
    if constexpr (kType == DType::bf16 && T::kStreaming && T::kColumns <= 48) {
      if (decoder == Decoder::mxfp4) return sum<Mxfp4Decoder<kType, true>, Mxfp4Decoder<kType>>(arguments...);
    } else {
      if (decoder == Decoder::mxfp4) return sum<Mxfp4Decoder<kType>>(arguments...);
    }
    if (decoder == Decoder::nvfp4) return sum<Nvfp4Decoder<kType>>(arguments...);
    // With many tokens, whole bytes leave the ring too short.
    if constexpr (T::kStreaming) {
      if (decoder == Decoder::e4m3) return sum<ByteDecoder<kType, DType::e4m3, false>>(arguments...);
      if (decoder == Decoder::e4m3_blocks) return sum<ByteDecoder<kType, DType::e4m3, true>>(arguments...);
      if (decoder == Decoder::int8) return sum<ByteDecoder<kType, DType::i8, false>>(arguments...);
    }
    if (params_.atoms.groups <= 1) return sum<MixedInt4Decoder<kType, true>>(arguments...);
    sum<MixedInt4Decoder<kType, false>>(arguments...);
  }

  template <ptx::MmaType kMma>
  __device__ __forceinline__ static void start(typename T::Sums& sums, Batch& batch, const Stage& stage,
                                               int first, bool add) {
#pragma unroll
    for (ptx::Fragment& fragment : batch) ptx::pin(fragment);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kBatchSteps * T::kSlabs; ++i) {
      const int k = first + i / T::kSlabs;
      ptx::wgmma<kMma>(sums[i % T::kSlabs], batch[i], columns_at<T>(stage, k), add || k > 0);
    }
    ptx::wgmma_commit();
  }

  // Where a decoder declines a stage, the fallback takes it and all the rest.
  template <class D, class Fallback = void, class Idle>
  __device__ __forceinline__ void sum(typename T::Sums& sums, const Work& work, Steps steps,
                                      Idle between_stages) {
    Stage stage;
    int step = 0;
    [[maybe_unused]] const bool done = walk<D, false>(sums, work, steps, between_stages, stage, step);
    if constexpr (!std::is_void_v<Fallback>) {
      if (!done) walk<Fallback, true>(sums, work, steps, between_stages, stage, step);
    }
    if (D::kReadsFactors) factors_.finish();
#pragma unroll
    for (int slab = 0; slab < T::kSlabs; ++slab) {
      ptx::pin(sums[slab]);
#pragma unroll
      for (float& sum : sums[slab]) sum *= D::kGain;
    }
  }

  // Returns false at a stage that the decoder declines, which is then taken already.
  template <class D, bool kResumes, class Idle>
  __device__ __forceinline__ bool walk(typename T::Sums& sums, const Work& work, Steps steps,
                                       Idle between_stages, Stage& stage, int& step) {
    constexpr ptx::MmaType kMma = D::kType == DType::f16 ? ptx::MmaType::f16 : ptx::MmaType::bf16;
    auto decoders = [&]<int... kSlab>(std::integer_sequence<int, kSlab...>) {
      return std::array{D(params_, self_, work, self_.row<T>(kSlab))...};
    }(std::make_integer_sequence<int, T::kSlabs>());
    Batch batch;
    bool declined = false;
    const auto decode = [&](int first) {
#pragma unroll
      for (int i = 0; i < kBatchSteps * T::kSlabs; ++i)
        batch[i] = decoders[i % T::kSlabs].fragment(first + i / T::kSlabs);
    };
    const auto open = [&](bool taken) {
      if (!taken) {
        if (D::kReadsFactors) factors_.reach(steps.first + step, steps);
        stage = stages_.take();
        stage.b = uniform(static_cast<int>(stage.b));
      }
#pragma unroll
      for (int slab = 0; slab < T::kSlabs; ++slab) {
        decoders[slab].open(
            decoded_weights_at(params_, stage.slot, self_.slab_row<T>(slab) + 16 * self_.warp),
            factors_.offset(steps.first + step));
        if constexpr (requires { decoders[0].declines(); }) declined |= decoders[slab].declines();
      }
      decode(0);
    };

    if (!kResumes) ptx::prime(sums);
    // Nothing is in flight from one turn to the next: ptxas would keep such fragments' registers for this
    // loop alone.
    open(kResumes);
#pragma unroll 1
    while (!declined) {
#pragma unroll
      for (int first = 0; first < kSteps; first += kBatchSteps) {
        start<kMma>(sums, batch, stage, first, step > 0);
        if (first == 0) between_stages();
        if (first > 0) ptx::wgmma_wait<1>();
        if (first + kBatchSteps < kSteps) decode(first + kBatchSteps);
      }
      if (++step == steps.count) {
        ptx::wgmma_wait<0>();
        stages_.release(stage.slot);
        return true;
      }
      const int slot = stage.slot;
      open(/*taken=*/false);
      ptx::wgmma_wait<0>();
      stages_.release(slot);
    }
    return false;
  }

  const Params& params_;
  Consumer self_;
  StageReader<T> stages_;
  FactorReader<T> factors_;
  TilePeeker tiles_;
};

}  // namespace lowmm::cuda::hopper
