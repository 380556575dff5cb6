// The mixed-input main loop: 16-bit tokens against narrower weights, which pass through registers. A
// warpgroup dequantizes one batch of fragments while the tensor cores work on the one before. For few
// tokens, most INT4 takes mma.sync instead, and so does the MXFP4 of experts with up to 8 rows.
#include <type_traits>

#include "cuda/atom_mma.cuh"
#include "cuda/hopper/family.cuh"
#include "cuda/hopper/loops/dequantizers.cuh"
#include "cuda/hopper/loops/stages.cuh"
#include "plan/kernels/dequant.hpp"

namespace lowmm::cuda::hopper {

template <class T>
class DequantLoop {
 public:
  __device__ DequantLoop(const Params& params, const CtaCoord& cta, const Consumer& self)
      : params_(params),
        self_(self),
        stages_(params, cta, self),
        block_scales_(params, cta, self),
        tiles_(params) {}

  template <class Idle>
  __device__ __forceinline__ void run(typename T::Acc& acc, Steps steps, Idle between_stages) {
    const Work work =
        tiles_.next(kSkipsUnits || (has(Dequantizer::int4_mixed) && runs(Dequantizer::int4_mixed) &&
                                    params_.atoms.scale_groups == 0));
    if (params_.mma_type == ptx::MmaType::bf16) return run_as<DType::bf16>(acc, work, steps, between_stages);
    run_as<DType::f16>(acc, work, steps, between_stages);
  }

 private:
  static constexpr int kSteps = core::AtomLayout::kSteps;
  static constexpr int kBatchSteps = T::kFragmentBatch / T::kMmaTiles;
  // An expert of few rows often leaves a tile's second unit empty.
  static constexpr bool kSkipsUnits =
      T::kMayUseMmaSync && !T::kStreaming && T::kVariant <= static_cast<int>(Dequantizer::mxfp4);

  using Batch = std::array<ptx::Fragment, T::kFragmentBatch>;

  __device__ static constexpr bool has(Dequantizer dequantizer) {
    if (T::kHasVariants) return static_cast<int>(dequantizer) == T::kVariant;
    // 8-bit weights are for streaming kernels only: with many tokens they leave too few stages.
    return T::kStreaming || dequantizer < Dequantizer::e4m3;
  }
  __device__ bool runs(Dequantizer dequantizer) const {
    return T::kHasVariants || params_.dequantizer == dequantizer;
  }

  template <DType kType, class... Arguments>
  __device__ __forceinline__ void run_as(Arguments&... arguments) {
    using enum Dequantizer;
    if constexpr (T::kMayUseMmaSync) {
      // Offsets of the tokens' type cost a dequantizer nothing, so those stay with wgmma.
      const bool offsets = params_.atoms.offsets.present();
      const int groups = params_.atoms.scale_groups;
      if constexpr (has(int4_g128)) {
        if (!offsets) return sum_by_warps<kType, 128, false>(arguments...);
      } else if constexpr (has(int4_groups)) {
        // Three K slices have registers for only one of these, and the second takes both sizes.
        if (T::kKSlices < 3 && !offsets && groups == 2) return sum_by_warps<kType, 64, false>(arguments...);
        if (!offsets) return sum_by_warps<kType, 32, false>(arguments...);
      } else if constexpr (has(int4_mixed)) {
        if (offsets && groups == 1) return sum_by_warps<kType, 128, true>(arguments...);
      } else if constexpr (has(mxfp4) && kSkipsUnits) {
        if (sum_one_unit<AtomMma<kType, DType::e2m1, 32, false>>(arguments...)) return;
      }
    }
    // With more tokens the tensor cores hide the general dequantizers' extra instructions.
    if constexpr (has(int4_g128) && kType == DType::bf16 && T::kStreaming && !T::kMayUseMmaSync &&
                  T::kColumns <= 128) {
      if (runs(int4_g128)) return sum<SmallInt4Dequantizer, Int4Dequantizer<kType, true>>(arguments...);
    } else if constexpr (has(int4_g128)) {
      if (runs(int4_g128)) return sum<Int4Dequantizer<kType, true>>(arguments...);
    }
    if constexpr (has(int4_groups)) {
      if (runs(int4_groups)) return sum<Int4Dequantizer<kType, false>>(arguments...);
    }
    if constexpr (has(mxfp4) && kType == DType::bf16 && T::kColumns <= 48) {
      if (runs(mxfp4)) return sum<Mxfp4Dequantizer<kType, true>, Mxfp4Dequantizer<kType>>(arguments...);
    } else if constexpr (has(mxfp4)) {
      if (runs(mxfp4)) return sum<Mxfp4Dequantizer<kType>>(arguments...);
    }
    if constexpr (has(nvfp4)) {
      if (runs(nvfp4)) return sum<Nvfp4Dequantizer<kType>>(arguments...);
    }
    if constexpr (has(e4m3)) {
      if (runs(e4m3)) return sum<ByteDequantizer<kType, DType::e4m3, false>>(arguments...);
    }
    if constexpr (has(e4m3_blocks)) {
      if (runs(e4m3_blocks)) return sum<ByteDequantizer<kType, DType::e4m3, true>>(arguments...);
    }
    if constexpr (has(int8)) {
      if (runs(int8)) return sum<ByteDequantizer<kType, DType::i8, false>>(arguments...);
    }
    if constexpr (has(int4_mixed)) {
      if (params_.atoms.scale_groups <= 1) return sum<MixedInt4Dequantizer<kType, true>>(arguments...);
      sum<MixedInt4Dequantizer<kType, false>>(arguments...);
    }
  }

  template <DType kType, int kGroupDepth, bool kOffsets, class Idle>
  __device__ __forceinline__ void sum_by_warps(typename T::Acc& acc, const Work& work, Steps steps,
                                               Idle idle) {
    using Mma = AtomMma<kType, DType::i4, kGroupDepth, kOffsets>;
    if constexpr (kSkipsUnits) {
      if (sum_one_unit<Mma>(acc, work, steps, idle)) return;
    }
    sum_units<Mma, T::kUnits>(acc, steps);
  }

  // Returns false, with nothing done, if the tile has more tokens.
  template <class Mma, class Idle>
  __device__ __forceinline__ bool sum_one_unit(typename T::Acc& acc, const Work& work, Steps steps,
                                               Idle /*between_stages*/) {
    if (uniform(work.end - work.token) > 8) return false;
    sum_units<Mma, 1>(acc, steps);
    return true;
  }

  // By mma.sync, whose accumulators lie as a warp's part of a wgmma's.
  template <class Mma, int kUsed>
  __device__ __forceinline__ void sum_units(typename T::Acc& acc, Steps steps) {
    static_assert(T::kHasVariants && !T::kDefersStores);
    constexpr int kRowBytes = planning::kStageBytes;
    auto atoms = [&]<int... kMmaTile>(std::integer_sequence<int, kMmaTile...>) {
      return std::array{(static_cast<void>(kMmaTile), Mma(params_.atoms))...};
    }(std::make_integer_sequence<int, T::kMmaTiles>());
    std::array<std::array<ptx::MmaAcc, T::kUnits>, T::kMmaTiles> units{};
    // Where registers are few, a shuffle keeps the compiler from hoisting what depends on the lane.
    constexpr bool kTight = T::kKSlices == 3 && !Mma::kPlain;
#pragma unroll 1
    for (int step = 0; step < steps.count; ++step) {
      const int slot = stages_.take().slot;
#pragma unroll
      for (int mma = 0; mma < T::kMmaTiles; ++mma)
        atoms[mma].read(quantized_weights_at(params_, slot, self_.mma_row<T>(mma) + 16 * self_.warp));
      const int lane = kTight ? __shfl_sync(~0U, self_.lane, self_.lane) : self_.lane;
      const int first = slot * T::kSlotBytes + lane % 8 * kRowBytes + (lane / 8 ^ lane % 8) * 16;  // swizzled
      const auto tokens = [&](int unit, int quarter) {
        const int at = (first ^ quarter % 2 * 64) + (quarter / 2 * T::kColumns + 8 * unit) * kRowBytes;
        return core::bit_cast<std::array<uint2, 2>>(ptx::load_matrices(&shared_at<uint4>(at)));
      };
      bool zero_points = Mma::kHasOffsets;
      if constexpr (Mma::kHasOffsets) {
#pragma unroll
        for (Mma& atom : atoms) zero_points &= atom.find_zero_points();
      }
      zero_points
          ? Mma::template multiply_each<true, T::kMmaTiles, kUsed>(atoms.data(), units.data(), tokens)
          : Mma::template multiply_each<false, T::kMmaTiles, kUsed>(atoms.data(), units.data(), tokens);
      stages_.release(slot);
    }
#pragma unroll
    for (int i = 0; i < T::kMmaTiles * T::kColumns / 2; ++i) {
      const int word = i % (T::kColumns / 2);
      acc[i / (T::kColumns / 2)][word] = Mma::kGain * units[i / (T::kColumns / 2)][word / 4][word % 4];
    }
  }

  template <ptx::MmaType kMma>
  __device__ __forceinline__ static void start(typename T::Acc& acc, Batch& batch, const Stage& stage,
                                               int first, bool add) {
#pragma unroll
    for (ptx::Fragment& fragment : batch) ptx::pin(fragment);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kBatchSteps * T::kMmaTiles; ++i) {
      const int k = first + i / T::kMmaTiles;
      ptx::wgmma<kMma>(acc[i % T::kMmaTiles], batch[i], columns_at<T>(stage, k), add || k > 0);
    }
    ptx::wgmma_commit();
  }

  // Where the dequantizer D declines a stage, Fallback takes it and all the rest.
  template <class D, class Fallback = void, class Idle>
  __device__ __forceinline__ void sum(typename T::Acc& acc, const Work& work, Steps steps,
                                      Idle between_stages) {
    Stage stage;
    int step = 0;
    [[maybe_unused]] const bool done = walk<D, false>(acc, work, steps, between_stages, stage, step);
    if constexpr (!std::is_void_v<Fallback>) {
      if (!done) walk<Fallback, true>(acc, work, steps, between_stages, stage, step);
    }
    if (D::kReadsBlockScales) block_scales_.finish();
#pragma unroll
    for (int mma = 0; mma < T::kMmaTiles; ++mma) {
      ptx::pin(acc[mma]);
#pragma unroll
      for (float& sum : acc[mma]) sum *= D::kGain;
    }
  }

  // Returns false at a stage that the dequantizer declines, which has then been taken from the ring.
  template <class D, bool kResumes, class Idle>
  __device__ __forceinline__ bool walk(typename T::Acc& acc, const Work& work, Steps steps,
                                       Idle between_stages, Stage& stage, int& step) {
    constexpr ptx::MmaType kMma = D::kType == DType::f16 ? ptx::MmaType::f16 : ptx::MmaType::bf16;
    auto dequantizers = [&]<int... kMmaTile>(std::integer_sequence<int, kMmaTile...>) {
      return std::array{D(params_, self_, work, self_.row<T>(kMmaTile))...};
    }(std::make_integer_sequence<int, T::kMmaTiles>());
    Batch batch;
    bool declined = false;
    const auto dequantize = [&](int first) {
#pragma unroll
      for (int i = 0; i < kBatchSteps * T::kMmaTiles; ++i)
        batch[i] = dequantizers[i % T::kMmaTiles].fragment(first + i / T::kMmaTiles);
    };
    const auto open = [&](bool taken) {
      if (!taken) {
        if (D::kReadsBlockScales) block_scales_.reach(steps.first + step, steps);
        stage = stages_.take();
        stage.b = uniform(static_cast<int>(stage.b));
      }
#pragma unroll
      for (int mma = 0; mma < T::kMmaTiles; ++mma) {
        dequantizers[mma].open(
            quantized_weights_at(params_, stage.slot, self_.mma_row<T>(mma) + 16 * self_.warp),
            block_scales_.offset(steps.first + step));
        if constexpr (requires { dequantizers[0].declines(); }) declined |= dequantizers[mma].declines();
      }
      dequantize(0);
    };

    if (!kResumes) ptx::prime(acc);
    // No wgmma is in flight across iterations: ptxas would reserve its fragments' registers for this loop
    // alone.
    open(kResumes);
#pragma unroll 1
    while (!declined) {
#pragma unroll
      for (int first = 0; first < kSteps; first += kBatchSteps) {
        start<kMma>(acc, batch, stage, first, step > 0);
        if (first == 0) between_stages();
        if (first > 0) ptx::wgmma_wait<1>();
        if (first + kBatchSteps < kSteps) dequantize(first + kBatchSteps);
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
  BlockScaleReader<T> block_scales_;
  TilePeeker tiles_;
};

struct Dequant {
  static constexpr auto kKernels = planning::kernels::kDequant;
  template <class T>
  using Loop = DequantLoop<T>;
};
const Instantiation<Dequant> kInstantiation;

}  // namespace lowmm::cuda::hopper
