// The 3xTF32 main loop. TF32 tensor cores read the upper 19 bits of each FP32 value. A warpgroup writes a
// stage's remainders to a buffer and issues three MMAs: each operand's remainders against the other's upper
// bits, then the upper bits of both. Tensor cores truncate as they accumulate, so each stage is promoted.
#include "cuda/hopper/family.cuh"
#include "cuda/hopper/loops/stages.cuh"
#include "cuda/ptx/tma.cuh"
#include "plan/kernels/fp32.hpp"

namespace lowmm::cuda::hopper {

template <class T>
class Fp32Loop {
 public:
  __device__ Fp32Loop(const Params& params, const CtaCoord& cta, const Consumer& self)
      : self_(self),
        stages_(params, cta, self),
        buffer_(params.shared.scratch + self.warpgroup * (kRowBytes + kColumnBytes)) {}

  template <class Idle>
  __device__ __forceinline__ void run(typename T::Acc& acc, Steps steps, Idle /*between_stages*/) {
    static_assert(T::kMmaTiles == 1);
    clear<T>(acc);
    const uint32_t rows = ptx::tile_descriptor(shared_address(buffer_));
    const uint32_t columns = rows + kRowBytes / 16;
#pragma unroll 1
    for (int step = 0; step < steps.count; ++step) {
      const Stage stage = stages_.take();
      ptx::sync_warpgroup(1 + self_.warpgroup);  // the other warps' wgmmas have read the buffer
      write_remainders<kRowBytes>(stage.slot * T::kSlotBytes + self_.warpgroup * kRowBytes, buffer_);
      write_remainders<kColumnBytes>(stage.slot * T::kSlotBytes + T::kColumnsAt, buffer_ + kRowBytes);
      ptx::fence_async_proxy();
      ptx::sync_warpgroup(1 + self_.warpgroup);

      typename T::MmaAcc scratch;
      ptx::wgmma_fence();
      stages_.template multiply<ptx::MmaType::tf32>(scratch, {0, rows, stage.b}, 0, false);
      stages_.template multiply<ptx::MmaType::tf32>(scratch, {0, stage.a, columns}, 0, true);
      stages_.template multiply<ptx::MmaType::tf32>(scratch, stage, 0, true);
      ptx::wgmma_commit();
      ptx::wgmma_wait<0>();
      ptx::pin(scratch);
      stages_.release(stage.slot);
#pragma unroll
      for (int i = 0; i < T::kColumns / 2; ++i) acc[0][i] += scratch[i];
    }
  }

 private:
  static constexpr int kRowBytes = planning::kMmaRows * planning::kStageBytes;
  static constexpr int kColumnBytes = T::kColumns * planning::kStageBytes;

  template <int kBytes>
  __device__ __forceinline__ void write_remainders(int from, int to) const {
    const auto rest = [](float value) {
      return value - __uint_as_float(__float_as_uint(value) & 0xFFFFE000U);
    };
    constexpr int kCount = kBytes / (16 * 128);
    const int own = 16 * (32 * self_.warp + self_.lane);
    float4 values[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = shared_at<float4>(from + own + 16 * 128 * i);
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      shared_at<float4>(to + own + 16 * 128 * i) = {rest(values[i].x), rest(values[i].y), rest(values[i].z),
                                                    rest(values[i].w)};
  }

  Consumer self_;
  StageReader<T> stages_;
  int buffer_;
};

struct Fp32 {
  static constexpr auto kKernels = planning::kernels::kFp32;
  template <class T>
  using Loop = Fp32Loop<T>;
};
const Instantiation<Fp32> kInstantiation;

}  // namespace lowmm::cuda::hopper
