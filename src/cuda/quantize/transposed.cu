// Quantizes a matrix and its transpose. A CTA holds a tile of 128 x 128 in registers, and a thread 8 x 8 of
// it, which is eight vectors in either orientation. For maxima and scales each thread takes one line, which
// is a row of the tile or, from thread 128 on, a column. The transpose's codes change threads in shared
// memory, so that a warp writes whole cache lines of both outputs. Scales that span more than a tile take an
// earlier launch, which leaves their maxima in the workspace.
#include "cuda/quantize/transposed.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "core/sizes.hpp"
#include "cuda/alignment.hpp"
#include "cuda/cuda.hpp"
#include "cuda/grid_stride.cuh"
#include "cuda/grouped/group_table.hpp"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/global_store.cuh"
#include "cuda/quantize/fp8_rule.cuh"
#include "cuda/quantize/vectors.cuh"
#include "cuda/runtime/context_guard.hpp"
#include "plan/workspace.hpp"

namespace lowmm::cuda {
namespace quantizer {
namespace {

constexpr int kTile = core::kTransposedTile;
constexpr int kSquares = kTile / kVectorElements;  // along a side of the tile
constexpr int kThreads = kSquares * kSquares;
constexpr int kBandTiles = 64;  // rows of tiles that advance together, so that the transpose gets long runs
static_assert(kThreads == 2 * kTile);

// A kType of `none` stands for any.
template <class VectorType, DType kSourceType, int kCtasPerSm>
struct Source {
  using Vector = VectorType;
  static constexpr DType kType = kSourceType;
  static constexpr int kMinCtas = kCtasPerSm;
};

// The scales of one output, and where they span several tiles their maxima. Both are indexed [batch, line >>
// line_shift, tile along the output's K], and have a stride of 0 along what a scale spans.
struct Scales {
  core::MutableArray values;
  core::MutableArray maxima;
  int64_t tiles = 0;  // along K; 0 if the output is left out
  int line_shift = 0;
  bool spans_lines = false;
};

struct Params {
  core::TransposedProblem problem;
  std::array<Scales, 2> scales;
  core::GroupTable table;
  Extent order;  // [matrix and band, column of tiles, row of tiles in the band]
  Divisor bands;
  int band_tiles;
  bool spans_lines;   // some scale does
  bool lacks_maxima;  // some output does
};

struct Tile {
  int64_t batch;
  int64_t row;  // in tiles. Under groups it counts padded rows
  int64_t column;
  int64_t first_row;  // of the source
  int rows;           // that the source has here; not positive if none
  int columns;
};

__device__ __forceinline__ Tile find_tile(const Params& params, int64_t item) {
  const Position at = params.order.position(item);
  const auto [batch, band] = params.bands.divide(at.batch);
  const int64_t row = band * params.band_tiles + at.column;
  int64_t first = row * kTile;
  int64_t end = params.problem.rows;
  if (const core::GroupTable& table = params.table; table.groups > 0) {
    if (row < table.tiles()) {
      const core::GroupEntry entry = table.entries[table.group_of(row)];
      first = entry.span.first + (row - entry.first_tile) * kTile;
      end = entry.span.first + entry.span.count;
    } else {
      const core::GroupSpan last = table.entries[table.groups - 1].span;
      first = last.first + last.count + (row - table.tiles()) * kTile;
    }
  }
  const int rows = cut(kTile, max(end - first, int64_t{0}));
  return {batch, row, at.row, first, rows, cut(kTile, params.problem.k - at.row * kTile)};
}

// This thread's line.
struct Line {
  int output;
  bool exists;
  bool is_first;  // it exists, and no earlier line of the tile shares its scale
  Position block;

  __device__ __forceinline__ Line(const Params& params, const Tile& tile)
      : output(static_cast<int>(threadIdx.x) / kTile) {
    const Scales& scales = params.scales[output];
    const int line = static_cast<int>(threadIdx.x) % kTile;
    const int64_t row = (output == 0 ? tile.first_row : tile.column * kTile) + line;
    block = {tile.batch, row >> scales.line_shift, output == 0 ? tile.column : tile.row};
    exists = line < (output == 0 ? tile.rows : tile.columns) && block.column < scales.tiles;
    is_first = exists && (line == 0 || !scales.spans_lines);
  }

  template <class T>
  __device__ __forceinline__ T* in(const core::MutableArray& array) const {
    return static_cast<T*>(array.data) + array.index(block.batch, block.row, block.column);
  }
};

__device__ __forceinline__ void keep_larger(HalfVector& most, const HalfVector& vector) {
#pragma unroll
  for (size_t i = 0; i < most.pairs.size(); ++i)
    most.pairs[i] = __vmaxu2(most.pairs[i], vector.pairs[i] & 0x7FFF7FFFU);
}

__device__ __forceinline__ void keep_larger(FloatVector& most, const FloatVector& vector) {
#pragma unroll
  for (int i = 0; i < kVectorElements; ++i)
    most.wide[i] = __uint_as_float(max(__float_as_uint(most.wide[i]), core::magnitude_bits(vector.wide[i])));
}

using Codes = std::array<uint2, kVectorElements>;

// Exchanges a square's codes with those of its mirror image. The XOR spreads both accesses over the banks.
__device__ __forceinline__ void swap_across_diagonal(Codes& codes) {
  __shared__ uint2 slots[kVectorElements][kSquares][kSquares];
  const unsigned down = threadIdx.x / kSquares;
  const unsigned across = threadIdx.x % kSquares;
#pragma unroll
  for (int i = 0; i < kVectorElements; ++i) slots[i][across][down ^ across] = codes[i];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kVectorElements; ++i) codes[i] = slots[i][down][down ^ across];
}

// One thread's 8 x 8 values. Those outside the source are zeros.
template <class Source>
class Square {
  using Vector = typename Source::Vector;
  struct alignas(16) Words : std::array<uint32_t, kVectorElements> {};

 public:
  __device__ __forceinline__ Square(const core::TransposedProblem& problem, const Tile& tile)
      : problem_(problem),
        tile_(tile),
        top_(static_cast<int>(threadIdx.x) / kSquares * kVectorElements),
        left_(static_cast<int>(threadIdx.x) % kSquares * kVectorElements) {}

  template <bool kLastUse>
  __device__ __forceinline__ void load() {
    core::Array source = problem_.source;
    if constexpr (Vector::kAligned) source.column_stride = 1;
    const int64_t bytes = bit_width(Vector::kAligned ? Source::kType : source.type) / 8;
    const auto* from =
        static_cast<const std::byte*>(source.data) +
        source.index(tile_.batch, tile_.first_row + top_, tile_.column * kTile + left_) * bytes;
    const int rows = left_ < tile_.columns ? tile_.rows - top_ : 0;
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i, from += source.row_stride * bytes) {
      source.data = from;
      if (i < rows) rows_[i].template load<kLastUse>(source, 0, tile_.columns - left_);
    }
  }

  // The largest magnitude, within the tile, of the block of this thread's line. Every thread must call it.
  __device__ __forceinline__ uint32_t search(const Params& params, const Line& line) const {
    constexpr int kPitch = 2 * kTile + 4;  // spreads a warp's stores over the banks
    __shared__ __align__(16) uint32_t partials[kSquares][kPitch];
    Words of_rows;
    Words of_columns;
    Vector most{};
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) {
      of_rows[i] = Vector::amax_bits(rows_[i].reduce_max(0), Source::kType);
      keep_larger(most, rows_[i]);
    }
    const Values columns = most.values(Source::kType);
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) of_columns[i] = core::magnitude_bits(columns[i]);
    *reinterpret_cast<Words*>(&partials[left_ / kVectorElements][top_]) = of_rows;
    *reinterpret_cast<Words*>(&partials[top_ / kVectorElements][kTile + left_]) = of_columns;
    __syncthreads();
    uint32_t own = 0;
#pragma unroll
    for (const auto& partial : partials) own = max(own, partial[threadIdx.x]);
    if (!params.spans_lines) return own;
    const uint32_t of_tile = team_max(own, kThreads);
    return params.scales[line.output].spans_lines ? of_tile : own;
  }

  // `multipliers` has one for each line. Every thread must call it.
  template <int kOutput, DType kElement>
  __device__ __forceinline__ void store(const uint32_t* multipliers) const {
    constexpr bool kTransposed = kOutput == 1;
    const Words own = *reinterpret_cast<const Words*>(multipliers + (kTransposed ? kTile + left_ : top_));
    Codes codes;
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) {
      Values values;
#pragma unroll
      for (int j = 0; j < kVectorElements; ++j)
        values[j] = rows_[kTransposed ? j : i].values(Source::kType)[kTransposed ? i : j];
#pragma unroll
      for (float& value : values) value *= __uint_as_float(own[i]);
      codes[i] = encode_fp8<kElement>(values);
    }
    if constexpr (kTransposed) swap_across_diagonal(codes);

    const core::MutableMatrix& out = problem_.outputs[kOutput];
    const int lines = (kTransposed ? tile_.columns : tile_.rows) - top_;
    const int64_t row = (kTransposed ? tile_.column * kTile : tile_.first_row) + top_;
    const int64_t column = (kTransposed ? tile_.row : tile_.column) * kTile + left_;
    if (column >= out.k) return;
    const int count = cut(kVectorElements, out.k - column);
    const int64_t pitch = out.elements.row_stride;
    const int64_t step = Vector::kAligned ? 1 : out.elements.column_stride;
    uint8_t* to =
        static_cast<uint8_t*>(out.elements.data) + out.elements.index(tile_.batch, row, 0) + column * step;
    if (Vector::kAligned && (!kTransposed || count == kVectorElements)) {
#pragma unroll
      for (int i = 0; i < kVectorElements; ++i, to += pitch) ptx::store(to, codes[i], i < lines);
    } else {
#pragma unroll 1
      for (int j = 0; j < count; ++j, to += step) {
        uint8_t* byte = to;
#pragma unroll
        for (int i = 0; i < kVectorElements; ++i, byte += pitch) {
          if (i < lines) *byte = static_cast<uint8_t>(__byte_perm(codes[i].x, codes[i].y, j));
        }
      }
    }
  }

 private:
  const core::TransposedProblem& problem_;
  const Tile& tile_;
  int top_;
  int left_;
  std::array<Vector, kVectorElements> rows_{};
};

__global__ void __launch_bounds__(kStrideThreads)
    clear_maxima(uint32_t* maxima, const __grid_constant__ Extent extent) {
  ptx::launch_dependents_and_wait();
  for_each_position(extent, [&](const Position& at) { maxima[at.column] = 0; });
}

template <class Source>
__global__ void __launch_bounds__(kThreads, Source::kMinCtas)
    search_both_ways(const __grid_constant__ Params params) {
  ptx::launch_dependents_and_wait();
  for (int64_t item = blockIdx.x; item < params.order.count(); item += gridDim.x) {
    const Tile tile = find_tile(params, item);
    Square<Source> square(params.problem, tile);
    square.template load<false>();
    const Line line(params, tile);
    const uint32_t amax_bits = square.search(params, line);
    const core::MutableArray& maxima = params.scales[line.output].maxima;
    if (line.is_first && maxima.present()) atomicMax(line.in<uint32_t>(maxima), amax_bits);
    __syncthreads();
  }
}

template <class Source>
__global__ void __launch_bounds__(kThreads, Source::kMinCtas)
    quantize_both_ways(const __grid_constant__ Params params) {
  __shared__ __align__(16) uint32_t multipliers[kThreads];
  const auto& outputs = params.problem.outputs;
  ptx::launch_dependents_and_wait();
  // Backwards, since what was read or written last is still in the cache.
  for (int64_t item = params.order.count() - 1 - blockIdx.x; item >= 0; item -= gridDim.x) {
    const Tile tile = find_tile(params, item);
    Square<Source> square(params.problem, tile);
    square.template load<true>();
    const Line line(params, tile);
    const Scales& scales = params.scales[line.output];
    uint32_t amax_bits = line.exists && scales.maxima.present() ? *line.in<uint32_t>(scales.maxima) : 0;
    if (params.lacks_maxima) amax_bits = max(amax_bits, square.search(params, line));

    const core::BlockScale scale =
        core::searched_scale(amax_bits, nullptr, outputs[line.output].elements.type);
    multipliers[threadIdx.x] = __float_as_uint(scale.multiplier);
    if (line.is_first) *line.in<float>(scales.values) = scale.scale;  // tiles that share it store the same
    __syncthreads();

    if (outputs[0].elements.type == DType::e4m3) square.template store<0, DType::e4m3>(multipliers);
    if (outputs[0].elements.type == DType::e5m2) square.template store<0, DType::e5m2>(multipliers);
    if (outputs[1].elements.type == DType::e4m3) square.template store<1, DType::e4m3>(multipliers);
    if (outputs[1].elements.type == DType::e5m2) square.template store<1, DType::e5m2>(multipliers);
    __syncthreads();
  }
}

struct Kernels {
  void (*search)(Params);
  void (*quantize)(Params);
};

template <class Source>
constexpr Kernels kKernels{search_both_ways<Source>, quantize_both_ways<Source>};

Kernels kernels_for(const core::TransposedProblem& problem) {
  if (!moves_whole_vectors(problem)) return kKernels<Source<GatheredVector, DType::none, 1>>;
  if (problem.source.type == DType::f32) return kKernels<Source<FloatVector, DType::f32, 2>>;
  if (problem.source.type == DType::f16) return kKernels<Source<HalfVector, DType::f16, 3>>;
  return kKernels<Source<HalfVector, DType::bf16, 3>>;
}

// The table of groups leads the workspace, and both outputs' maxima follow.
struct Workspace {
  std::array<int64_t, 2> maxima{};  // how many
  int64_t maxima_at = 0;
  int64_t bytes;

  explicit Workspace(const core::TransposedProblem& problem) {
    for (size_t i = 0; i < maxima.size(); ++i) {
      const core::MutableMatrix& out = problem.outputs[i];
      if (out.format.block_k == 0) maxima[i] = blocks_of(out, problem.batch).count();
    }
    planning::WorkspaceLayout layout;
    if (problem.groups.count > 0) layout.take((problem.groups.count + 1) * int64_t{sizeof(core::GroupEntry)});
    if (const int64_t all = maxima[0] + maxima[1]; all > 0)
      maxima_at = layout.take(core::capped_product(all, sizeof(uint32_t)));
    bytes = layout.bytes();
  }
};

Scales scales_of(const core::MutableMatrix& out, uint32_t* maxima) {
  if (!out.elements.present()) return {};
  const Format& format = out.format;
  Scales scales{out.scales,
                {},
                ceil_div(out.k, kTile),
                format.block_rows == kTile ? std::countr_zero(unsigned{kTile}) : 0,
                format.block_rows != 1};
  if (format.block_k == 0)
    scales.maxima = {maxima, DType::i32, block_count(out.rows, format.block_rows), format.block_rows, 0};
  return scales;
}

// The first output's maxima start at `maxima`, and the second's at `more_maxima`.
Params params_of(const core::TransposedProblem& problem, uint32_t* maxima, uint32_t* more_maxima) {
  const std::array scales{scales_of(problem.outputs[0], maxima), scales_of(problem.outputs[1], more_maxima)};
  const int64_t rows = scales[1].tiles;
  const int band_tiles = cut(kBandTiles, rows);
  const int64_t bands = ceil_div(rows, band_tiles);
  const auto lacks_maxima = [](const Scales& each) { return each.tiles > 0 && !each.maxima.present(); };
  return {.problem = problem,
          .scales = scales,
          .table = {},
          .order = {problem.batch * bands, ceil_div(problem.k, kTile), band_tiles},
          .bands = Divisor(bands),
          .band_tiles = band_tiles,
          .spans_lines = std::ranges::any_of(scales, &Scales::spans_lines),
          .lacks_maxima = std::ranges::any_of(scales, lacks_maxima)};
}

}  // namespace
}  // namespace quantizer

bool moves_whole_vectors(const core::TransposedProblem& problem) {
  const auto is_aligned = [](const core::MutableMatrix& out) {
    return !out.elements.present() || rows_aligned(out, kVectorElements);
  };
  return problem.k % kVectorElements == 0 && rows_aligned(problem.source, sizeof(uint4)) &&
         std::ranges::all_of(problem.outputs, is_aligned);
}

size_t quantize_transposed_workspace_bytes(const core::TransposedProblem& problem) {
  return quantizer::Workspace(problem).bytes;
}

void quantize_transposed(const core::TransposedProblem& problem, const Context& context) {
  using namespace quantizer;
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  const Kernels kernels = kernels_for(problem);
  const Workspace workspace(problem);
  auto* const maxima = reinterpret_cast<uint32_t*>(context.workspace.data() + workspace.maxima_at);
  Params params = params_of(problem, maxima, maxima + workspace.maxima[0]);
  const LaunchShape shape{
      .grid = striding_grid(params.order.count(), device), .block = dim3(kThreads), .dependent = true};
  if (problem.groups.count > 0) params.table = launch_group_table(problem.groups, kTile, context);
  if (const Extent all(1, 1, workspace.maxima[0] + workspace.maxima[1]); all.count() > 0) {
    launch_kernel(clear_maxima, stride_over(all, device, /*dependent=*/true), context.stream, maxima, all);
    launch_kernel(kernels.search, shape, context.stream, params);
  }
  launch_kernel(kernels.quantize, shape, context.stream, params);
}

}  // namespace lowmm::cuda
