// Writes windows in the order of taps. A thread takes units of 16 bytes, each from the channels of one tap.
#include <array>
#include <cstdint>

#include "cuda/conv/launches.hpp"
#include "cuda/conv/tiles.hpp"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/quantize/vectors.cuh"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda::conv {
namespace {

constexpr int kUnitBytes = sizeof(uint4);

struct Job {
  WindowMap map;
  WindowRows out;
  CopyTiles tiles;
  Divisor tap_units;
  int64_t row_units;
  int unit_elements;
  bool aligned;  // each unit of x is whole, contiguous and on a multiple of 16 bytes
};

__device__ __forceinline__ uint4 read_fp8(const core::Volume& x, int64_t index, int count) {
  std::array<uint32_t, 4> words{};
#pragma unroll
  for (int i = 0; i < kUnitBytes; ++i) {
    if (i < count)
      words[i / 4] |= uint32_t{static_cast<const uint8_t*>(x.data)[index + i * x.channel_stride]}
                      << i % 4 * 8;
  }
  return core::bit_cast<uint4>(words);
}

// The first `count` channels from `index` on, and then zeros.
template <bool kVerbatim>
__device__ __forceinline__ uint4 read_unit(const Job& job, int64_t index, int count) {
  const core::Volume& x = job.map.x();
  if constexpr (kVerbatim) {
    return static_cast<const uint4*>(x.data)[index >> trailing_zeros(job.unit_elements)];
  } else {
    if (x.type == DType::e4m3) return read_fp8(x, index, count);
    const core::Array source{x.data, x.type, 0, 0, x.channel_stride};
    quantizer::GatheredVector vector;
    if (job.aligned && x.type == DType::f32) {
      vector.FloatVector::load<false>(source, index, count);
    } else {
      vector.load<false>(source, index, count);
    }
    if (job.out.type == DType::f32) return core::bit_cast<std::array<uint4, 2>>(vector.wide)[0];
    const auto pair = [&](int first) {
      return narrow_pair({vector.wide[first], vector.wide[first + 1]}, job.out.type);
    };
    return {pair(0), pair(2), pair(4), pair(6)};
  }
}

template <bool kVerbatim>
__global__ void __launch_bounds__(kWindowThreads, 4) copy_windows_kernel(const __grid_constant__ Job job) {
  constexpr int kInFlight = kVerbatim ? CopyTiles::kThreadUnits : 2;
  __shared__ Place rows[kWindowThreads];
  __shared__ Place columns[kWindowThreads];
  __shared__ int counts[kWindowThreads];
  const WindowMap& map = job.map;
  const CopyTiles& tiles = job.tiles;
  const auto thread = static_cast<int>(threadIdx.x);
  ptx::launch_dependents();
  for (int64_t item = blockIdx.x; item < tiles.tiles.count(); item += gridDim.x) {
    const Position tile = tiles.tiles.position(item);
    const int64_t top = tile.row * tiles.rows;
    const int64_t left = tile.column * tiles.columns;
    const int height = cut(tiles.rows, job.out.count - top);
    const int width = cut(tiles.columns, job.row_units - left);
    if (thread < height) rows[thread] = map.row(job.out.first + top + thread);
    if (thread < width) {
      const auto [tap, unit] = job.tap_units.divide(left + thread);
      const int64_t channel = unit * job.unit_elements;
      const bool real = tap < map.shape().taps() && channel < map.x().channels;
      columns[thread] = real ? map.column(channel, map.tap(tap)) : WindowMap::nowhere();
      counts[thread] = cut(job.unit_elements, map.x().channels - channel);
    }
    __syncthreads();
    ptx::wait_for_previous_grid();

    uint4* const corner = static_cast<uint4*>(job.out.data) + top * job.row_units + left;
#pragma unroll 1
    for (int first = thread; first < height * tiles.columns; first += kInFlight * kWindowThreads) {
      const auto for_each_unit = [&](const auto& visit) {
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const int row = tiles.row_of(first + i * kWindowThreads);
          const int column = first + i * kWindowThreads - row * tiles.columns;
          if (row < height && column < width) visit(i, row, column);
        }
      };
      std::array<uint4, kInFlight> units{};
      for_each_unit([&](int i, int row, int column) {
        if (map.inside(rows[row], columns[column]))
          units[i] = read_unit<kVerbatim>(job, rows[row].index + columns[column].index, counts[column]);
      });
      for_each_unit([&](int i, int row, int column) { corner[row * job.row_units + column] = units[i]; });
    }
    __syncthreads();
  }
}

bool has_aligned_units(const core::Volume& x, int unit_elements) {
  const auto aligned = [&](int64_t stride) { return core::bytes_of(x.type, stride) % kUnitBytes == 0; };
  return x.channel_stride == 1 && x.channels % unit_elements == 0 &&
         reinterpret_cast<uintptr_t>(x.data) % kUnitBytes == 0 && aligned(x.outer_stride) &&
         std::ranges::all_of(x.strides, aligned);
}

}  // namespace

void copy_windows(const WindowMap& map, int tap_channels, const WindowRows& rows, const Queue& queue) {
  const int unit_elements = kUnitBytes / core::element_bytes(rows.type);
  const int64_t row_units = rows.pitch / unit_elements;
  const Job job{map,
                rows,
                CopyTiles(rows.count, row_units),
                Divisor(tap_channels / unit_elements),
                row_units,
                unit_elements,
                has_aligned_units(map.x(), unit_elements)};
  const bool verbatim = job.aligned && map.x().type == rows.type;
  launch_kernel(verbatim ? copy_windows_kernel<true> : copy_windows_kernel<false>,
                {.grid = striding_grid(job.tiles.tiles.count(), queue.device),
                 .block = dim3(kWindowThreads),
                 .dependent = true},
                queue.stream, job);
}

// The pixels of x are the windows of a filter with one tap.
void copy_channels_last(const core::Volume& x, const core::MutableVolume& to, const Queue& queue) {
  const WindowMap map(core::ConvShape::identity(x), x);
  const WindowRows rows{0, map.shape().rows(), to.data, to.type, to.channels};
  if (suits_gathering(x)) return gather_windows(map, {}, rows, queue);
  copy_windows(map, static_cast<int>(to.channels), rows, queue);
}

}  // namespace lowmm::cuda::conv
