// Copies x to NCDHW, bit for bit. A CTA transposes a square of places and channels in shared memory.
#include <array>
#include <cstdint>

#include "cuda/conv/launches.hpp"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda::conv {
namespace {

constexpr int kBoxSize = 64;
constexpr int kThreads = 256;
constexpr int kStep = kThreads / kBoxSize;

template <class Code>
__global__ void __launch_bounds__(kThreads)
    planar_copy_kernel(const __grid_constant__ WindowMap map, const Extent tiles,
                       const core::MutableArray planes) {
  __shared__ int64_t starts[kBoxSize];
  __shared__ Code tile[kBoxSize][kBoxSize + 4 / sizeof(Code)];
  const core::Volume& x = map.x();
  const int64_t places = map.shape().pixels();
  const int across = static_cast<int>(threadIdx.x) % kBoxSize;
  const int down = static_cast<int>(threadIdx.x) / kBoxSize;
  ptx::launch_dependents_and_wait();
  for (int64_t item = blockIdx.x; item < tiles.count(); item += gridDim.x) {
    const Position at = tiles.position(item);
    const int64_t place = at.row * kBoxSize + across;
    const int64_t first_channel = at.column * kBoxSize;
    // Past an edge the last place or channel is read again, and not written.
    if (down == 0) starts[across] = map.row(at.batch * places + min(place, places - 1)).index;
    __syncthreads();
    const Code* source =
        static_cast<const Code*>(x.data) + min(first_channel + across, x.channels - 1) * x.channel_stride;
    std::array<Code, kBoxSize / kStep> codes;
#pragma unroll
    for (int i = 0; i < kBoxSize / kStep; ++i) codes[i] = source[starts[down + i * kStep]];
#pragma unroll
    for (int i = 0; i < kBoxSize / kStep; ++i) tile[down + i * kStep][across] = codes[i];
    __syncthreads();
#pragma unroll 4
    for (int channel = down; channel < kBoxSize; channel += kStep) {
      if (place < places && first_channel + channel < x.channels)
        static_cast<Code*>(planes.data)[planes.index(at.batch, first_channel + channel, place)] =
            tile[across][channel];
    }
  }
}

template <class Code>
void launch(const core::Volume& x, void* planes, const Queue& queue) {
  const int64_t places = core::product(x.dims);
  const Extent tiles(x.outer, ceil_div(places, kBoxSize), ceil_div(x.channels, kBoxSize));
  launch_kernel(
      planar_copy_kernel<Code>,
      {.grid = striding_grid(tiles.count(), queue.device), .block = dim3(kThreads), .dependent = true},
      queue.stream, WindowMap(core::ConvShape::identity(x), x), tiles,
      core::MutableArray{planes, x.type, x.channels * places, places, 1});
}

}  // namespace

void copy_to_planes(const core::Volume& x, void* planes, const Queue& queue) {
  x.type == DType::f32 ? launch<uint32_t>(x, planes, queue) : launch<uint16_t>(x, planes, queue);
}

}  // namespace lowmm::cuda::conv
