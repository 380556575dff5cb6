// Writes windows in the order of channels. A lane takes one row, so that a warp reads neighbouring pixels,
// and holds a run of its columns in registers. Warps side by side share an FP4 block's amax through shared
// memory, and each warp transposes its results there, so that it writes whole sectors.
// Instructions bound it, at about 20 for each FP4 element.
#include <array>
#include <cstdint>

#include "cuda/conv/fp4_scale.hpp"
#include "cuda/conv/launches.hpp"
#include "cuda/conv/tiles.hpp"
#include "cuda/pair_codec.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/gather_load.cuh"
#include "cuda/ptx/nan_max.cuh"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda::conv {
namespace {

constexpr int kRun = GatherTiles::kRun;
constexpr int kHalfRun = kRun / 2;  // the shortest FP4 block
constexpr int kStagedUnits = 5;     // for each row: four of 16 bytes, and one against bank conflicts

using Run = std::array<float, kRun>;  // FP8 stays as its codes
using Staging = std::array<uint4, 32 * kStagedUnits>;
using Maxima = std::array<float, kWindowThreads>;

struct Job {
  WindowMap map;
  WindowRows out;
  Rounding rounding;
  GatherTiles tiles;
  Divisor taps;
};

// Every thread of the CTA must call this. Successive calls must alternate between two `maxima` buffers.
__device__ __forceinline__ void fake_quantize(Run& run, const Job& job, float global, Maxima& maxima) {
  std::array<float, 2> amax{};
#pragma unroll
  for (int i = 0; i < kRun; ++i) amax[i / kHalfRun] = ptx::max_or_nan(amax[i / kHalfRun], fabsf(run[i]));
  const int block = job.rounding.fp4_block;
  if (block > kHalfRun) amax[0] = ptx::max_or_nan(amax[0], amax[1]);
  if (block > kRun) {
    maxima[threadIdx.x] = amax[0];
    __syncthreads();
    const int span = min(block, job.tiles.columns());  // the threads of the warps that share a block
#pragma unroll
    for (int half = 32; half < kWindowThreads; half *= 2) {
      if (half >= span) break;
#pragma unroll
      for (int other = half; other < 2 * half; other += 32)
        amax[0] = ptx::max_or_nan(amax[0], maxima[threadIdx.x ^ other]);
    }
  }
  Fp4Scale scale(amax[0], global);
#pragma unroll
  for (int first = 0; first < kRun; first += kHalfRun) {
    if (first > 0 && block == kHalfRun) scale = Fp4Scale(amax[1], global);
    if (__any_sync(~0U, scale.saturates())) {
#pragma unroll
      for (int i = first; i < first + kHalfRun; ++i) run[i] = scale.clamped(run[i]);
    }
#pragma unroll
    for (int i = first; i < first + kHalfRun; ++i) run[i] = scale(run[i]);
  }
}

// Four words from each kWordElements x 4 of the run, to the lane's row of the staging buffer.
template <int kWordElements, int kElements = kRun, class Word>
__device__ __forceinline__ void stage(uint4* own, const Word& word) {
#pragma unroll
  for (int first = 0; first < kElements; first += 4 * kWordElements) {
    *own++ = {word(first), word(first + kWordElements), word(first + 2 * kWordElements),
              word(first + 3 * kWordElements)};
  }
}

// Where a warp's rows and columns go.
struct Target {
  uint4* corner;
  uint32_t row_units;
  int height;  // what is left of the tile from there
  int units;
};

// Stores the warp's staged rows of kUnits units, from the target's unit `first` on.
template <int kUnits>
__device__ __forceinline__ void store_staged(const Staging& staging, const Target& target, int first = 0) {
  const int unit = static_cast<int>(threadIdx.x % kUnits);
  const int top = static_cast<int>(threadIdx.x % 32 / kUnits);
  const int height = first + unit < target.units ? target.height : 0;
  __syncwarp();
#pragma unroll
  for (int i = 0; i < kUnits; ++i) {
    const int row = top + i * (32 / kUnits);
    const uint4 value = staging[row * kStagedUnits + unit];
    if (row < height) target.corner[row * target.row_units + first + unit] = value;
  }
  __syncwarp();
}

template <DType kSource>
__device__ __forceinline__ void narrow_and_store(Run& run, const Job& job, Staging& staging,
                                                 const Target& target) {
  uint4* const own = &staging[threadIdx.x % 32 * kStagedUnits];
  if constexpr (kSource == DType::e4m3) {
    const auto code = [&](int i) { return __float_as_uint(run[i]); };
    stage<4>(own, [&](int i) { return code(i) | code(i + 1) << 8 | code(i + 2) << 16 | code(i + 3) << 24; });
    store_staged<2>(staging, target);
  } else if (job.out.type == DType::bf16) {
    stage<2>(own, [&](int i) { return narrow_pair({run[i], run[i + 1]}, DType::bf16); });
    store_staged<4>(staging, target);
  } else if (job.out.type == DType::e4m3) {
    const float multiplier = *job.rounding.multiplier;
#pragma unroll
    for (float& value : run)
      value = job.rounding.given_scale ? core::under_given_scale(value, multiplier) : value * multiplier;
    const auto pair = [&](int i) { return encode_fp8_pair<DType::e4m3>({run[i], run[i + 1]}); };
    stage<4>(own, [&](int i) { return pair(i) | pair(i + 2) << 16; });
    store_staged<2>(staging, target);
  } else if constexpr (kSource == DType::f16) {
    stage<2>(own, [&](int i) { return narrow_pair({run[i], run[i + 1]}, DType::f16); });
    store_staged<4>(staging, target);
  } else {
    // A staged row holds half a run of FP32.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      stage<1, kHalfRun>(own, [&](int i) { return __float_as_uint(run[half * kHalfRun + i]); });
      store_staged<4>(staging, target, 4 * half);
    }
  }
}

// Bit i is set where the lane's row meets padding in columns[i]. Few rows meet any, and those only at a few
// taps, so the warp takes these taps in turn.
__device__ __forceinline__ uint32_t padding_of(const WindowMap& /*map*/, const BitPlaces::Row& row,
                                               const BitPlaces::Column* columns) {
  const uint32_t own = columns[threadIdx.x % 32].bits;
  uint32_t padding = __ballot_sync(~0U, own == BitPlaces::kPastK);
#pragma unroll 1
  for (uint32_t taps = __reduce_or_sync(~0U, row.outside & ~BitPlaces::kPastK); taps != 0; taps &= taps - 1) {
    const uint32_t tap = taps & -taps;
    const uint32_t at_tap = __ballot_sync(~0U, (own & tap) != 0);
    if ((row.outside & tap) != 0) padding |= at_tap;
  }
  return padding;
}

__device__ __forceinline__ uint32_t padding_of(const WindowMap& map, const Place& row, const Place* columns) {
  uint32_t padding = 0;
#pragma unroll 1
  for (int i = 0; i < kRun; ++i) padding |= map.inside(row, columns[i]) ? 0 : 1U << i;
  return padding;
}

template <DType kSource>
using CodeOf = std::conditional_t<kSource == DType::f32, uint32_t,
                                  std::conditional_t<kSource == DType::e4m3, uint8_t, uint16_t>>;

template <DType kSource, class Index>
__device__ __forceinline__ Run read_run(const CodeOf<kSource>* window, const Index* steps, uint32_t padding) {
  window = ptx::opaque(window);
  Run run;
#pragma unroll
  for (int i = 0; i < kRun; ++i)
    run[i] = __uint_as_float(ptx::load_or_zero(window + steps[i], (padding >> i & 1) == 0));
#pragma unroll
  for (float& value : run) {
    if (kSource == DType::f16) value = core::decode_f16(static_cast<uint16_t>(__float_as_uint(value)));
    if (kSource == DType::bf16) value = __uint_as_float(__float_as_uint(value) << 16);
  }
  return run;
}

template <DType kSource, class Places>
__global__ void __launch_bounds__(kWindowThreads, GatherTiles::kCtasPerSm)
    gather_windows_kernel(const __grid_constant__ Job job) {
  __shared__ typename Places::Row rows[kWindowThreads];
  __shared__ typename Places::Column columns[kWindowThreads];
  __shared__ __align__(16) decltype(Places::Column::index) steps[kWindowThreads];  // the columns' indices
  __shared__ Staging staging[GatherTiles::kWarps];
  __shared__ Maxima maxima[2];
  const WindowMap& map = job.map;
  const GatherTiles& tiles = job.tiles;
  const auto thread = static_cast<int>(threadIdx.x);
  const int warp = thread / 32;
  const int own_column = warp * kRun & (tiles.columns() - 1);
  const int own_row = (warp >> tiles.column_shift) * 32;
  const int unit_shift = 4 - core::element_bytes(job.out.type) / 2;  // from elements to units
  ptx::launch_dependents();
  for (int64_t item = blockIdx.x; item < tiles.tiles.count(); item += gridDim.x) {
    const Position tile = tiles.tiles.position(item);
    const int64_t top = tile.row * tiles.rows();
    const int64_t left = tile.column * tiles.columns();
    const int height = cut(tiles.rows(), job.out.count - top);
    const int64_t first_channel = job.taps.divide(left).quotient;
    if (thread < height) rows[thread] = Places::row(map, map.row(job.out.first + top + thread));
    if (thread < tiles.columns()) {
      const auto [channel, tap] = job.taps.divide(left + thread);
      columns[thread] = channel < map.shape().channels
                            ? Places::column(map, channel - first_channel, map.tap(tap))
                            : Places::nowhere();
      steps[thread] = columns[thread].index;
    }
    const auto* x = ptx::opaque(static_cast<const CodeOf<kSource>*>(map.x().data) +
                                first_channel * map.x().channel_stride);
    const auto row_units = static_cast<uint32_t>(job.out.pitch >> unit_shift);
    const auto unit = static_cast<int>((left + own_column) >> unit_shift);
    Target target{static_cast<uint4*>(job.out.data) + (top + own_row) * row_units + unit, row_units,
                  height - own_row, static_cast<int>(row_units) - unit};
    __syncthreads();
    ptx::wait_for_previous_grid();

    const bool fp4 = kSource != DType::e4m3 && job.rounding.fp4_block != 0;
    const float global = fp4 ? core::fp4_global_scale(*job.rounding.act_amax) : 0;
#pragma unroll 1
    for (int pass = 0; target.height > -own_row; ++pass) {
      // Lanes past the last row repeat it.
      const typename Places::Row row = rows[height + min(thread % 32 - target.height, -1)];
      Run run =
          read_run<kSource>(x + row.index, steps + own_column, padding_of(map, row, columns + own_column));
      if (fp4) fake_quantize(run, job, global, maxima[pass % 2]);
      narrow_and_store<kSource>(run, job, staging[warp], target);
      target.corner += int64_t{row_units} * tiles.pass_rows();
      target.height -= tiles.pass_rows();
    }
    __syncthreads();
  }
}

using Kernel = void (*)(Job);

template <class Places>
Kernel float_kernel(DType source) {
  if (source == DType::f32) return gather_windows_kernel<DType::f32, Places>;
  return source == DType::f16 ? gather_windows_kernel<DType::f16, Places>
                              : gather_windows_kernel<DType::bf16, Places>;
}

Kernel kernel_for(const WindowMap& map) {
  const DType source = map.x().type;
  if (source == DType::e4m3) return gather_windows_kernel<DType::e4m3, BitPlaces>;
  return BitPlaces::can_hold(map) ? float_kernel<BitPlaces>(source) : float_kernel<FullPlaces>(source);
}

}  // namespace

bool suits_gathering(const core::Volume& x) {
  return x.channel_stride != 1 && x.channels > kHalfRun && x.channels <= core::kMaxWindow &&
         (x.type != DType::e4m3 || BitPlaces::can_hold(WindowMap(core::ConvShape::identity(x), x)));
}

void gather_windows(const WindowMap& map, const Rounding& rounding, const WindowRows& rows,
                    const Queue& queue) {
  const int widest = GatherTiles::most_columns(map.shape().taps(), rounding.fp4_block);
  const Job job{map, rows, rounding, GatherTiles(rows.count, rows.pitch, widest, queue.device.processors),
                Divisor(map.shape().taps())};
  // A long copy is faster if the previous kernel ends first. Under PDL it seems to keep a GEMM's small L1.
  const bool is_long_copy = map.shape().taps() == 1 &&
                            core::bytes_of(map.x().type, rows.count * rows.pitch) > queue.device.l2_bytes;
  launch_kernel(kernel_for(map),
                {.grid = striding_grid(job.tiles.tiles.count(), queue.device),
                 .block = dim3(kWindowThreads),
                 .dependent = !is_long_copy},
                queue.stream, job);
}

}  // namespace lowmm::cuda::conv
