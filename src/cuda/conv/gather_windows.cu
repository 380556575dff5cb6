// Writes windows in the order of channels. A lane takes one row, so that a warp reads neighbouring pixels,
// and holds a run of its columns in registers. Warps side by side share an FP4 block's amax through shared
// memory, and each warp transposes its results there, so that it writes whole sectors.
#include <array>
#include <cstdint>

#include "core/fake_fp4.hpp"
#include "cuda/conv/launches.hpp"
#include "cuda/conv/tiles.hpp"
#include "cuda/pair_codec.cuh"
#include "cuda/ptx/dependent_launch.cuh"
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

// core::fake_fp4() without its division, or the E2M1 conversion that only later GPUs have.
class Fp4Scale {
 public:
  __device__ __forceinline__ Fp4Scale(float amax, float global)
      : scale_(core::fp4_block_scale(amax, global)),
        inverse_(scale_ == 0 ? 0 : 1 / scale_),
        limit_(6 * scale_) {}

  __device__ __forceinline__ float operator()(float value) const {
    const float magnitude = fminf(fabsf(value), limit_);
    // One correction rounds the quotient as a division would, which settles ties alike on every device.
    const float rough = magnitude * inverse_;
    const float quotient = fmaf(fmaf(-rough, scale_, magnitude), inverse_, rough);
    // The sum's last place is E2M1's step at this size.
    const float power = fmaxf(__uint_as_float(__float_as_uint(quotient) & 0x7F800000U), 1.0F);
    return fmaf(power, -0x1p22F, fmaf(power, 0x1p22F, quotient)) * copysignf(scale_, value);
  }

 private:
  float scale_;
  float inverse_;
  float limit_;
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
    for (int other = 32; other < kWindowThreads; other += 32) {
      if (other < span) amax[0] = ptx::max_or_nan(amax[0], maxima[threadIdx.x ^ other]);
    }
  }
  Fp4Scale scale(amax[0], global);
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (i == kHalfRun && block == kHalfRun) scale = Fp4Scale(amax[1], global);
    run[i] = scale(run[i]);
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

template <DType kSource>
__device__ __forceinline__ void narrow_and_stage(Run& run, const Job& job, uint4* own) {
  if constexpr (kSource == DType::e4m3) {
    const auto code = [&](int i) { return __float_as_uint(run[i]); };
    stage<4>(own, [&](int i) { return code(i) | code(i + 1) << 8 | code(i + 2) << 16 | code(i + 3) << 24; });
  } else if (job.out.type == DType::e4m3) {
    const float multiplier = *job.rounding.multiplier;
#pragma unroll
    for (float& value : run)
      value = job.rounding.given_scale ? core::under_given_scale(value, multiplier) : value * multiplier;
    const auto pair = [&](int i) { return encode_fp8_pair<DType::e4m3>({run[i], run[i + 1]}); };
    stage<4>(own, [&](int i) { return pair(i) | pair(i + 2) << 16; });
  } else if (kSource == DType::f16 && job.out.type == DType::f16) {
    stage<2>(own, [&](int i) { return narrow_pair({run[i], run[i + 1]}, DType::f16); });
  } else {
    stage<2>(own, [&](int i) { return narrow_pair({run[i], run[i + 1]}, DType::bf16); });
  }
}

// Stores the warp's staged rows from `top` on, of which `height` are real.
__device__ __forceinline__ void store_staged(const Staging& staging, const WindowRows& out, int64_t top,
                                             int height, int64_t left) {
  const int element_shift = core::element_bytes(out.type) / 2;
  const int unit_shift = element_shift == 0 ? 1 : 2;  // a staged row has two units, or four
  const int lane = static_cast<int>(threadIdx.x % 32);
  const int unit = lane & ((1 << unit_shift) - 1);
  const int row_step = 32 >> unit_shift;
  const int64_t row_units = out.pitch << element_shift >> 4;
  const int64_t column = (left << element_shift >> 4) + unit;
  if (column >= row_units) return;
  int row = lane >> unit_shift;
  uint4* target = static_cast<uint4*>(out.data) + (top + row) * row_units + column;
#pragma unroll
  for (int i = 0; i < 4; ++i, row += row_step, target += row_step * row_units) {
    if (row < min(height, 32)) *target = staging[row * kStagedUnits + unit];
  }
}

template <DType kSource, class Places>
__device__ __forceinline__ Run read_run(const WindowMap& map, int64_t start, const typename Places::Row& row,
                                        const typename Places::Column* columns) {
  using Code = std::conditional_t<kSource == DType::f32, uint32_t,
                                  std::conditional_t<kSource == DType::e4m3, uint8_t, uint16_t>>;
  const Code* window = static_cast<const Code*>(map.x().data) + (start + row.index);
  std::array<uint32_t, kRun> codes;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    const typename Places::Column column = columns[i];
    codes[i] = Places::inside(map, row, column) ? window[column.index] : 0;
  }
  Run run;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    run[i] = kSource == DType::f16 ? core::decode_f16(static_cast<uint16_t>(codes[i]))
                                   : __uint_as_float(kSource == DType::bf16 ? codes[i] << 16 : codes[i]);
  }
  return run;
}

template <DType kSource, class Places>
__global__ void __launch_bounds__(kWindowThreads, GatherTiles::kCtasPerSm)
    gather_windows_kernel(const __grid_constant__ Job job) {
  __shared__ typename Places::Row rows[kWindowThreads];
  __shared__ __align__(16) typename Places::Column columns[kWindowThreads];
  __shared__ Staging staging[GatherTiles::kWarps];
  __shared__ Maxima maxima[2];
  const WindowMap& map = job.map;
  const GatherTiles& tiles = job.tiles;
  const auto thread = static_cast<int>(threadIdx.x);
  const int warp = thread / 32;
  const int own_column = warp * kRun & (tiles.columns() - 1);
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
    }
    __syncthreads();
    ptx::wait_for_previous_grid();

    const bool fp4 = kSource != DType::e4m3 && job.rounding.fp4_block != 0;
    const float global = fp4 ? core::fp4_global_scale(*job.rounding.act_amax) : 0;
#pragma unroll 1
    for (int pass = 0; pass * tiles.pass_rows() < height; ++pass) {
      const int first_row = pass * tiles.pass_rows() + (warp >> tiles.column_shift) * 32;
      // Lanes past the last row repeat it.
      Run run =
          read_run<kSource, Places>(map, first_channel * map.x().channel_stride,
                                    rows[min(first_row + thread % 32, height - 1)], columns + own_column);
      if (fp4) fake_quantize(run, job, global, maxima[pass % 2]);
      uint4* const own = &staging[warp][thread % 32 * kStagedUnits];
      const auto store = [&](int column) {
        __syncwarp();
        store_staged(staging[warp], job.out, top + first_row, height - first_row, left + own_column + column);
        __syncwarp();
      };
      if (kSource != DType::f16 && kSource != DType::e4m3 && job.out.type == DType::f32) {
        // A staged row holds half a run.
#pragma unroll
        for (int column = 0; column < kRun; column += kHalfRun) {
          stage<1, kHalfRun>(own, [&](int i) { return __float_as_uint(run[column + i]); });
          store(column);
        }
      } else {
        narrow_and_stage<kSource>(run, job, own);
        store(0);
      }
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
  launch_kernel(kernel_for(map),
                {.grid = striding_grid(job.tiles.tiles.count(), queue.device),
                 .block = dim3(kWindowThreads),
                 .dependent = true},
                queue.stream, job);
}

}  // namespace lowmm::cuda::conv
