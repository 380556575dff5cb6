// The kernels that stand for other libraries' between a layer's GEMMs.
#include <utility>

#include "device/kernels.hpp"

namespace lowmm::bench::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kColumnsPerThread = 4;

// Each warp of the foreign kernel runs code of its own: 32 x 512 instructions of 16 bytes are 256 KB.
constexpr int kForeignWarps = 32;
constexpr int kInstructionsPerWarp = 512;
// Longer than that code takes, so that the kernel's own time does not depend on which cache holds the code.
constexpr int64_t kForeignCycles = 16'000;

// A CTA takes tiles of one row and kColumnsPerThread x blockDim.x columns.
__device__ __forceinline__ void run_tiles(const Elementwise& step, DType type) {
  const int64_t width = int64_t{kColumnsPerThread} * blockDim.x;
  const int64_t tiles_per_row = ceil_div(step.columns, width);
  for (int64_t tile = blockIdx.x; tile < step.rows * tiles_per_row; tile += gridDim.x) {
    const int64_t row = tile / tiles_per_row;
    const int64_t first = tile % tiles_per_row * width + threadIdx.x;
    float values[kColumnsPerThread];
#pragma unroll
    for (int i = 0; i < kColumnsPerThread; ++i) {
      values[i] = step.value(type, row, min(first + i * blockDim.x, step.columns - 1));
    }
#pragma unroll
    for (int i = 0; i < kColumnsPerThread; ++i) {
      const int64_t column = first + i * blockDim.x;
      if (column < step.columns) core::store(step.out, type, row * step.columns + column, values[i]);
    }
  }
}

template <DType kType>
__global__ void elementwise_kernel(Elementwise step) {
  run_tiles(step, kType);
}

// The constants differ, so that no two instances are merged.
template <int kWarp>
__device__ __noinline__ float filler(float x) {
  float sum = x;
#pragma unroll
  for (int i = 1; i <= kInstructionsPerWarp; ++i) {
    sum = fmaf(sum, x, static_cast<float>(kWarp * kInstructionsPerWarp + i));
  }
  return sum;
}

template <int... kWarps>
__device__ float run_filler(float x, std::integer_sequence<int, kWarps...> /*warps*/) {
  return ((threadIdx.x / 32 == kWarps ? filler<kWarps>(x) : 0.0F) + ...);
}

__global__ void __launch_bounds__(kForeignWarps * 32) foreign_kernel(Elementwise step) {
  const int64_t start = clock64();
  // The sum is never negative, which the compiler cannot know.
  if (run_filler(static_cast<float>(step.rows), std::make_integer_sequence<int, kForeignWarps>{}) < 0)
    __trap();
  run_tiles(step, step.type);
  while (threadIdx.x == 0 && clock64() - start < kForeignCycles) {
  }
}

}  // namespace

void elementwise(CUstream_st* stream, const Elementwise& step) {
  auto* kernel = elementwise_kernel<DType::f32>;
  if (step.type == DType::bf16) kernel = elementwise_kernel<DType::bf16>;
  if (step.type == DType::f16) kernel = elementwise_kernel<DType::f16>;
  const int64_t tiles = step.rows * ceil_div(step.columns, kColumnsPerThread * kThreads);
  kernel<<<static_cast<unsigned>(tiles), kThreads, 0, stream>>>(step);
}

void foreign(CUstream_st* stream, const Elementwise& step, int sms) {
  foreign_kernel<<<sms, kForeignWarps * 32, 0, stream>>>(step);
}

}  // namespace lowmm::bench::kernels
