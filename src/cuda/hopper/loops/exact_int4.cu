// The main loop for 4-bit weights with one scale per stage, against FP8 tokens or the BF16 parts of FP32
// ones. The codes are multiplied as they are and scaled in the promotion, so no weight is rounded. Offsets
// multiply the sums of the tokens, which take a second pass with weights of one.
#include "cuda/hopper/family.cuh"
#include "cuda/hopper/loops/atom_reader.cuh"
#include "cuda/hopper/loops/mxfp4_to_fp8.cuh"
#include "cuda/hopper/loops/stages.cuh"
#include "plan/kernels/exact_int4.hpp"

namespace lowmm::cuda::hopper {

template <class T>
class ExactInt4Loop {
 public:
  __device__ ExactInt4Loop(const Params& params, const CtaCoord& cta, const Consumer& self)
      : params_(params),
        self_(self),
        stages_(params, cta, self),
        token_scales_(params, cta, self),
        tiles_(params) {}

  template <class Idle>
  __device__ __forceinline__ void run(typename T::Acc& acc, Steps steps, Idle /*between_stages*/) {
    static_assert(T::kMmaTiles == 1);
    clear<T>(acc);
    const Atoms& atoms = params_.atoms;
    if constexpr (kMayScaleTokens) {
      if (params_.dequantizer == Dequantizer::mxfp4)
        return params_.has_block_scales ? sum_mxfp4<true>(acc[0], steps) : sum_mxfp4<false>(acc[0], steps);
    } else {
      if (atoms.scale_groups == 1 && !atoms.offsets.present()) return sum_usual(acc[0], steps);
    }
    const Work work = tiles_.next(atoms.scale_groups == 0);
    sum_any(acc[0], steps,
            atoms.scale_groups == 0 ? row_scales(params_, work, self_.row<T>(0)) : Int4Scales{});
  }

 private:
  using MmaAcc = typename T::MmaAcc;
  static constexpr int kHalfAcc = T::kColumns / 2 / T::kHalves;
  using Scratch = float[kHalfAcc];

  static constexpr bool kFp8 = T::kLoop != planning::HopperKernel::int4_bf16x3;
  static constexpr bool kMayScaleTokens = T::kLoop == planning::HopperKernel::fp4_fp8;
  static constexpr ptx::MmaType kMma = kFp8 ? ptx::MmaType::e4m3_e4m3 : ptx::MmaType::bf16;
  static constexpr int kSteps = kFp8 ? 4 : 8;
  static constexpr float kGain = kFp8 ? kSmallE4m3Factor : 1;
  static constexpr uint32_t kOnes = kFp8 ? 0x38383838U : 0x3F803F80U;

  using Fragments = std::array<ptx::Fragment, kSteps>;

  // A stage whose weights are in registers.
  struct Dequantized {
    Stage stage;
    Fragments fragments;
    Int4Scales block_scales;
    int token_scales;  // their offset
  };

  // Returns the offset of the warp's atom.
  __device__ __forceinline__ int take_stage(Dequantized& next) {
    next.stage = stages_.take();
    next.stage.b = uniform(static_cast<int>(next.stage.b));
    return quantized_weights_at(params_, next.stage.slot, self_.mma_row<T>(0) + 16 * self_.warp);
  }

  __device__ __forceinline__ void take_token_scales(Dequantized& next, int step, Steps steps) {
    token_scales_.reach(step, steps);
    next.token_scales = token_scales_.offset(step) + 16 * self_.column(0);
  }

  __device__ __forceinline__ void take(Dequantized& next, bool has_block_scales) {
    AtomReader atom(params_, self_);
    atom.open(take_stage(next));
    if (has_block_scales) next.block_scales = atom.block_scales_of(0);
    next.fragments = dequantize(atom);
  }

  // Scale groups of 128, no offsets. Given the registers, a stage is dequantized during the one before it.
  __device__ __forceinline__ void sum_usual(MmaAcc& acc, Steps steps) {
    Dequantized even;
    if constexpr (kFp8 && T::kDequantizesAhead) {
      Scratch scratch;
      Dequantized odd;
      int left = steps.count;
      // The condition also keeps ptxas from moving the dequantization behind the wait.
      const auto turn = [&](Dequantized& now, Dequantized& next) {
        start<kMma>(scratch, now);
        if (--left > 0) take(next, true);
        add<false>(acc, scratch, now, now.block_scales.scales, kGain, /*frees=*/true);
      };
      take(even, true);
#pragma unroll 1
      do {
        turn(even, odd);
        if (uniform(left) == 0) break;
        turn(odd, even);
      } while (uniform(left) > 0);
    } else {
#pragma unroll 1
      for (int step = 0; step < steps.count; ++step) {
        take(even, true);
        add_pass<kMma, false>(acc, even, even.block_scales.scales, kGain, true);
      }
    }
  }

  __device__ __forceinline__ void sum_any(MmaAcc& acc, Steps steps, const Int4Scales& of_rows) {
    Dequantized now;
    now.block_scales = of_rows;
    const int passes = params_.atoms.offsets.present() ? 2 : 1;
#pragma unroll 1
    for (int step = 0; step < steps.count; ++step) {
      if constexpr (kMayScaleTokens) take_token_scales(now, steps.first + step, steps);
      take(now, params_.atoms.scale_groups > 0);
#pragma unroll 1
      for (int pass = 0; pass < passes; ++pass) {
        add_pass<kMma, kMayScaleTokens>(acc, now,
                                        pass == 0 ? now.block_scales.scales : now.block_scales.offsets,
                                        pass == 0 ? kGain : 1, pass + 1 == passes);
#pragma unroll
        for (ptx::Fragment& fragment : now.fragments) fragment = {kOnes, kOnes, kOnes, kOnes};
      }
    }
    if constexpr (kMayScaleTokens) token_scales_.finish();
  }

  // A stage whose scales lie too far apart takes a pass for each block.
  template <bool kScalesTokens>
  __device__ __forceinline__ void sum_mxfp4(MmaAcc& acc, Steps steps) {
    const bool ragged = params_.n % planning::kMmaRows != 0;
    const int rows = uniform(params_.n - tiles_.next(ragged).weight - self_.mma_row<T>(0));
    Dequantized now;
#pragma unroll 1
    for (int step = steps.first; step < steps.first + steps.count; ++step) {
      if (kScalesTokens) take_token_scales(now, step, steps);
      const Mxfp4ToFp8 atom(params_, self_, take_stage(now),
                            ((params_.token_row_bytes - 1) >> 5) - step * Mxfp4ToFp8::kBlocks);
      const auto pass = [&](int only, bool frees) {
        const float2 scales = atom.convert(now.fragments, only);
        add_pass<ptx::MmaType::e5m2_e4m3, kScalesTokens>(acc, now, scales, 1, frees);
      };
      if (!atom.scales_lie_apart(rows)) {
        pass(Mxfp4ToFp8::kAllBlocks, true);
        continue;
      }
#pragma unroll 1
      for (int block = 0; block < Mxfp4ToFp8::kBlocks; ++block) pass(block, block + 1 == Mxfp4ToFp8::kBlocks);
    }
    if (kScalesTokens) token_scales_.finish();
  }

  __device__ __forceinline__ Fragments dequantize(const AtomReader& atom) const {
    Fragments fragments;
    if constexpr (kFp8) {
      // An 8-bit fragment has four adjacent elements in a register. The atom gives two to each of two lanes.
      const int giver = self_.lane / 4 * 4 + self_.lane % 2 * 2;
      const uint32_t selector = self_.lane % 4 < 2 ? 0x6420 : 0x7531;
      const std::array<uint32_t, 8> left = atom.words_of(giver);
      const std::array<uint32_t, 8> right = atom.words_of(giver + 1);
#pragma unroll
      for (int i = 0; i < 16; ++i)
        fragments[i / 4][i % 4] = int4_to_small_e4m3(__byte_perm(left[i / 2], right[i / 2], selector), i % 2);
    } else {
#pragma unroll
      for (int i = 0; i < 32; ++i)
        fragments[i / 4][i % 4] = dequant_nibble_pair<DType::i4, DType::bf16>(atom.word(i / 4), i % 4);
    }
    return fragments;
  }

  template <ptx::MmaType kType, bool kScalesTokens>
  __device__ __forceinline__ void add_pass(MmaAcc& acc, Dequantized& now, float2 block_scales, float gain,
                                           bool frees) const {
    Scratch scratch;
    start<kType>(scratch, now);
    add<kScalesTokens>(acc, scratch, now, block_scales, gain, frees && T::kHalves == 1);
    if constexpr (T::kHalves == 2) {
      start<kType, 1>(scratch, now);
      add<kScalesTokens, 1>(acc, scratch, now, block_scales, gain, frees);
    }
  }

  template <ptx::MmaType kType, int kHalf = 0>
  __device__ __forceinline__ static void start(Scratch& scratch, Dequantized& now) {
#pragma unroll
    for (ptx::Fragment& fragment : now.fragments) ptx::pin(fragment);
    // Unrolled, each part of FP32 tokens would get its own copy of the fragments.
#pragma unroll 1
    for (int part = 0; part < (kFp8 ? 1 : planning::kFp32Parts); ++part) {
      ptx::wgmma_fence();
#pragma unroll
      for (int k = 0; k < kSteps; ++k) {
        const uint32_t columns =
            columns_at<T>(now.stage, k) + part * columns_at<T>({}, kSteps) + kHalf * 2 * kHalfAcc * kRowUnits;
        ptx::wgmma<kType>(scratch, now.fragments[k], columns, part > 0 || k > 0);
      }
      ptx::wgmma_commit();
      if (!kFp8) ptx::wgmma_wait<0>();
    }
  }

  // Promotes `scratch` into `acc`, and may free the slot.
  template <bool kScalesTokens, int kHalf = 0>
  __device__ __forceinline__ void add(MmaAcc& acc, Scratch& scratch, const Dequantized& now,
                                      float2 block_scales, float gain, bool frees) const {
    block_scales = {block_scales.x * gain, block_scales.y * gain};
    ptx::wgmma_wait<0>();
    ptx::pin(scratch);
    if (frees) stages_.release(now.stage.slot);
#pragma unroll
    for (int i = 0; i < kHalfAcc; ++i) {
      const int column = (kHalf * kHalfAcc + i) / 4 * 8 + i % 2;
      const float token = kScalesTokens ? shared_at<float>(now.token_scales + 16 * column) : 1.0F;
      acc[kHalf * kHalfAcc + i] += scratch[i] * token * (i % 4 < 2 ? block_scales.x : block_scales.y);
    }
    ptx::pin(acc);
  }

  const Params& params_;
  Consumer self_;
  StageReader<T> stages_;
  BlockScaleReader<T> token_scales_;
  TilePeeker tiles_;
};

struct ExactInt4 {
  static constexpr auto kKernels = planning::kernels::kExactInt4;
  template <class T>
  using Loop = ExactInt4Loop<T>;
};
const Instantiation<ExactInt4> kInstantiation;

}  // namespace lowmm::cuda::hopper
