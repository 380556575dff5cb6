// The main loop for MXFP8 weights at any scales, against MXFP8 tokens or E4M3 ones with no block scales. One
// wgmma covers one block, which is then promoted to the FP32 accumulator. Each warp upcasts the tokens'
// scales once, into a buffer of its own, since eight of its lanes need each.
#include <algorithm>
#include <array>

#include "cuda/hopper/family.cuh"
#include "cuda/hopper/loops/stages.cuh"
#include "cuda/pair_math.cuh"
#include "plan/kernels/microscaled.hpp"

namespace lowmm::cuda::hopper {

template <class T>
class MicroscaledLoop {
 public:
  __device__ MicroscaledLoop(const Params& params, const CtaCoord& cta, const Consumer& self)
      : params_(params),
        self_(self),
        stages_(params, cta, self),
        block_scales_(params, cta, self),
        buffer_(params.shared.scratch + self.number<T>() * 4 * kBlockBytes) {}

  template <class Idle>
  __device__ __forceinline__ void run(typename T::Acc& acc, Steps steps, Idle /*between_stages*/) {
    static_assert(T::kMmaTiles == 1 && T::kSwapAB);
    clear<T>(acc);
    if (params_.a_block_scales.data != nullptr) {
      sum<true>(acc[0], steps);
    } else {
      sum<false>(acc[0], steps);
    }
    block_scales_.finish();
  }

 private:
  using MmaAcc = typename T::MmaAcc;
  using Math = PairMath<DType::bf16>;

  static constexpr int kInFlight = T::kBlocksInFlight;

  static constexpr int kBlockBytes = T::kScratchBytes / (4 * T::kWarps);

  using Scales = std::array<float, 4>;  // of a stage's four blocks

  template <bool kTokenScales>
  __device__ __forceinline__ void sum(MmaAcc& acc, Steps steps) {
#pragma unroll 1
    for (int step = steps.first; step < steps.first + steps.count; ++step) {
      const Stage stage = stages_.take();
      MmaAcc scratch[kInFlight];
#pragma unroll
      for (int block = 0; block < kInFlight; ++block) start(scratch[block], stage, block);
      block_scales_.reach(step, steps);
      const int offset = block_scales_.offset(step);
      if (kTokenScales) upcast_token_scales(offset);
      const Scales rows[2] = {scales_of(offset, T::kBlockM + self_.row<T>(0)),
                              scales_of(offset, T::kBlockM + self_.row<T>(0) + 8)};
      add_block<kTokenScales, 0>(acc, scratch, stage, rows);
      add_block<kTokenScales, 1>(acc, scratch, stage, rows);
      add_block<kTokenScales, 2>(acc, scratch, stage, rows);
      add_block<kTokenScales, 3>(acc, scratch, stage, rows);
    }
  }

  __device__ __forceinline__ static void start(MmaAcc& scratch, const Stage& stage, int block) {
    const int k = 2 * block;
    ptx::wgmma_fence();
    ptx::wgmma<ptx::MmaType::e4m3_e4m3>(scratch, ptx::Descriptor{stage.a + k}, ptx::Descriptor{stage.b + k},
                                        false);
    ptx::wgmma_commit();
  }

  // A product of BF16 pairs whose low half is zero is an FP32 value as it stands. The NaN scale was read as
  // infinity, which makes that half NaN, and with it the whole.
  __device__ __forceinline__ static Scales scales_of(int offset, int entry) {
    constexpr uint32_t kZeroThenOne = 0x3F800000U;
    const auto word = shared_at<uint32_t>(offset + 16 * entry);
    Scales scales;
#pragma unroll
    for (int block = 0; block < 4; ++block) {
      scales[block] =
          __uint_as_float(Math::mul(Math::both(e8m0_pair_to_bf16(word, block % 2), block / 2), kZeroThenOne));
    }
    return scales;
  }

  // The offset of the scales of this lane's two columns of a unit. Those of two units make one load.
  __device__ int buffer_offset(int block, int unit) const {
    return buffer_ + block * kBlockBytes + unit / 2 * 64 + self_.lane % 4 * 16 + unit % 2 * 8;
  }

  __device__ __forceinline__ void upcast_token_scales(int offset) const {
    static_assert(T::kUnits <= 8);
    const int unit = self_.lane / 4;
    const int column = min(self_.column(unit), T::kColumns - 2);
    const Scales left = scales_of(offset, column);
    const Scales right = scales_of(offset, column + 1);
    __syncwarp();
#pragma unroll
    for (int block = 0; block < 4; ++block) {
      if (unit < T::kUnits) shared_at<float2>(buffer_offset(block, unit)) = {left[block], right[block]};
    }
    __syncwarp();
  }

  template <bool kTokenScales, int kBlock>
  __device__ __forceinline__ void add_block(MmaAcc& acc, MmaAcc (&scratch)[kInFlight], const Stage& stage,
                                            const Scales (&rows)[2]) const {
    std::array<float, 4> columns[ceil_div(T::kUnits, 2)];
#pragma unroll
    for (int unit = 0; kTokenScales && unit < T::kUnits; unit += 2)
      columns[unit / 2] =
          core::bit_cast<std::array<float, 4>>(shared_at<float4>(buffer_offset(kBlock, unit)));
    MmaAcc& own = scratch[kBlock % kInFlight];
    ptx::wgmma_wait<std::min(kInFlight - 1, 3 - kBlock)>();
    ptx::pin(own);
    if (kBlock == 3) stages_.release(stage.slot);
#pragma unroll
    for (int i = 0; i < T::kColumns / 2; ++i) {
      const float row = rows[i / 2 % 2][kBlock];
      acc[i] += own[i] * (kTokenScales ? row * columns[i / 8][i / 4 % 2 * 2 + i % 2] : row);
    }
    ptx::pin(acc);
    if (kBlock + kInFlight < 4) start(own, stage, kBlock + kInFlight);
  }

  const Params& params_;
  Consumer self_;
  StageReader<T> stages_;
  BlockScaleReader<T> block_scales_;
  int buffer_;
};

struct Microscaled {
  static constexpr auto kKernels = planning::kernels::kMicroscaled;
  template <class T>
  using Loop = MicroscaledLoop<T>;
};
const Instantiation<Microscaled> kInstantiation;

}  // namespace lowmm::cuda::hopper
