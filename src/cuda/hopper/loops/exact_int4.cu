// The main loop for INT4 weights with one scale per stage, against FP8 tokens or the BF16 parts of FP32 ones.
// The codes are multiplied as they are and scaled in the promotion, so no weight is rounded. Offsets multiply
// the sums of the tokens, which take a second pass with weights of one.
#include "cuda/hopper/family.cuh"
#include "cuda/hopper/loops/atom_reader.cuh"
#include "cuda/hopper/loops/stages.cuh"
#include "plan/kernels/exact_int4.hpp"

namespace lowmm::cuda::hopper {

template <class T>
class ExactInt4Loop {
 public:
  __device__ ExactInt4Loop(const Params& params, const CtaCoord& cta, const Consumer& self)
      : params_(params), self_(self), stages_(params, cta, self), tiles_(params) {}

  template <class Idle>
  __device__ __forceinline__ void run(typename T::Acc& acc, Steps steps, Idle /*between_stages*/) {
    static_assert(T::kMmaTiles == 1);
    clear<T>(acc);
    const Atoms& atoms = params_.atoms;
    if (atoms.scale_groups == 1 && !atoms.offsets.present()) return sum_usual(acc[0], steps);
    const Work work = tiles_.next(atoms.scale_groups == 0);
    sum_any(acc[0], steps,
            atoms.scale_groups == 0 ? row_scales(params_, work, self_.row<T>(0)) : Int4Scales{});
  }

 private:
  using MmaAcc = typename T::MmaAcc;
  static constexpr int kHalfAcc = T::kColumns / 2 / T::kHalves;
  using Scratch = float[kHalfAcc];

  static constexpr bool kFp8 = T::kLoop == planning::HopperKernel::int4_fp8;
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
  };

  __device__ __forceinline__ void take(Dequantized& next, bool has_block_scales) {
    next.stage = stages_.take();
    next.stage.b = uniform(static_cast<int>(next.stage.b));
    AtomReader atom(params_, self_);
    atom.open(quantized_weights_at(params_, next.stage.slot, self_.mma_row<T>(0) + 16 * self_.warp));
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
        start(scratch, now);
        if (--left > 0) take(next, true);
        add(acc, scratch, now.block_scales.scales, kGain, now.stage.slot, /*frees=*/true);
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
        add_pass(acc, even, even.block_scales.scales, kGain, true);
      }
    }
  }

  __device__ __forceinline__ void sum_any(MmaAcc& acc, Steps steps, const Int4Scales& of_rows) {
    Dequantized now;
    now.block_scales = of_rows;
    const int passes = params_.atoms.offsets.present() ? 2 : 1;
#pragma unroll 1
    for (int step = 0; step < steps.count; ++step) {
      take(now, params_.atoms.scale_groups > 0);
#pragma unroll 1
      for (int pass = 0; pass < passes; ++pass) {
        add_pass(acc, now, pass == 0 ? now.block_scales.scales : now.block_scales.offsets,
                 pass == 0 ? kGain : 1, pass + 1 == passes);
#pragma unroll
        for (ptx::Fragment& fragment : now.fragments) fragment = {kOnes, kOnes, kOnes, kOnes};
      }
    }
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

  __device__ __forceinline__ void add_pass(MmaAcc& acc, Dequantized& now, float2 block_scales, float gain,
                                           bool frees) const {
    Scratch scratch;
    start(scratch, now);
    add(acc, scratch, block_scales, gain, now.stage.slot, frees && T::kHalves == 1);
    if constexpr (T::kHalves == 2) {
      start<1>(scratch, now);
      add<1>(acc, scratch, block_scales, gain, now.stage.slot, frees);
    }
  }

  template <int kHalf = 0>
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
        ptx::wgmma<kMma>(scratch, now.fragments[k], columns, part > 0 || k > 0);
      }
      ptx::wgmma_commit();
      if (!kFp8) ptx::wgmma_wait<0>();
    }
  }

  // Promotes `scratch` into `acc`, and may free the slot.
  template <int kHalf = 0>
  __device__ __forceinline__ void add(MmaAcc& acc, Scratch& scratch, float2 block_scales, float gain,
                                      int slot, bool frees) const {
    block_scales = {block_scales.x * gain, block_scales.y * gain};
    ptx::wgmma_wait<0>();
    ptx::pin(scratch);
    if (frees) stages_.release(slot);
#pragma unroll
    for (int i = 0; i < kHalfAcc; ++i)
      acc[kHalf * kHalfAcc + i] += scratch[i] * (i % 4 < 2 ? block_scales.x : block_scales.y);
    ptx::pin(acc);
  }

  const Params& params_;
  Consumer self_;
  StageReader<T> stages_;
  TilePeeker tiles_;
};

struct ExactInt4 {
  static constexpr auto kKernels = planning::kernels::kExactInt4;
  template <class T>
  using Loop = ExactInt4Loop<T>;
};
const Instantiation<ExactInt4> kInstantiation;

}  // namespace lowmm::cuda::hopper
