// Quantizes a matrix and its transpose. A CTA holds a tile of 128 x 128 in registers, and a thread 8 x 8 of
// it, which is eight vectors in either orientation. Only maxima and multipliers pass through shared memory:
// for those each thread takes one line, which is a row of the tile or, from thread 128 on, a column.
// Scales that span more than a tile take an earlier launch, which leaves their maxima in the workspace.
#include "cuda/quantize/transposed.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/sizes.hpp"
#include "cuda/alignment.hpp"
#include "cuda/cuda.hpp"
#include "cuda/grid_stride.cuh"
#include "cuda/grouped/group_table.hpp"
#include "cuda/ptx/dependent_launch.cuh"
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
constexpr int kBandTiles = 8;  // rows of tiles that advance together, so that both outputs get long runs
static_assert(kThreads == 2 * kTile);

// A kType of `none` stands for any. A warp takes kWarpColumns squares across: with 8, it reads whole lines
// and writes whole sectors in both orientations.
template <class VectorType, DType kSourceType, int kCtasPerSm, int kWarpColumnCount = 8>
struct Source {
  using Vector = VectorType;
  static constexpr DType kType = kSourceType;
  static constexpr int kMinCtas = kCtasPerSm;
  static constexpr int kWarpColumns = kWarpColumnCount;
};

struct Params {
  core::TransposedProblem problem;
  core::GroupTable table;
  Extent order;  // [matrix and band, column of tiles, row of tiles in the band]
  Divisor bands;
  int band_tiles;
  std::array<uint32_t*, 2> maxima;  // of each output's blocks, [batch, row block]; null if a tile holds them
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

// The block of scales that this thread's line belongs to.
struct Line {
  int output;
  bool is_owner;  // the block exists, and no other line of the tile answers for it
  bool exists;
  Position block;

  __device__ __forceinline__ Line(const Params& params, const Tile& tile)
      : output(static_cast<int>(threadIdx.x) / kTile) {
    const core::MutableMatrix& out = params.problem.outputs[output];
    const int line = static_cast<int>(threadIdx.x) % kTile;
    const int64_t row = (output == 0 ? tile.first_row : tile.column * kTile) + line;
    const int64_t column = (output == 0 ? tile.column : tile.row) * kTile;
    exists = out.elements.present() && line < (output == 0 ? tile.rows : tile.columns) && column < out.k;
    is_owner = exists && (line == 0 || out.format.block_rows == 1);
    block = {tile.batch,
             out.format.block_rows == 0   ? 0
             : out.format.block_rows == 1 ? row
                                          : row / kTile,
             out.format.block_k == 0 ? 0 : column / kTile};
  }

  // Null unless the block spans several tiles.
  __device__ __forceinline__ uint32_t* maximum(const Params& params) const {
    const core::MutableMatrix& out = params.problem.outputs[output];
    uint32_t* const maxima = params.maxima[output];
    if (maxima == nullptr || !exists) return nullptr;
    return maxima + block.batch * (out.format.block_rows == 0 ? 1 : out.rows) + block.row;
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

// One thread's 8 x 8 values. Those outside the source are zeros.
template <class Source>
class Square {
  using Vector = typename Source::Vector;
  struct alignas(16) Words : std::array<uint32_t, kVectorElements> {};

 public:
  __device__ __forceinline__ Square(const core::TransposedProblem& problem, const Tile& tile)
      : problem_(problem), tile_(tile) {
    constexpr int kWarpsAcross = kSquares / Source::kWarpColumns;
    const int warp = static_cast<int>(threadIdx.x) / kWarpThreads;
    const int lane = static_cast<int>(threadIdx.x) % kWarpThreads;
    left_ = (warp % kWarpsAcross * Source::kWarpColumns + lane % Source::kWarpColumns) * kVectorElements;
    top_ = (warp / kWarpsAcross * kWarpThreads + lane) / Source::kWarpColumns * kVectorElements;
  }

  template <bool kLastUse>
  __device__ __forceinline__ void load() {
    const core::Array& source = problem_.source;
    int64_t index = source.index(tile_.batch, tile_.first_row + top_, tile_.column * kTile + left_);
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i, index += source.row_stride) {
      if (top_ + i < tile_.rows && left_ < tile_.columns)
        rows_[i].template load<kLastUse>(source, index, tile_.columns - left_);
    }
  }

  // The largest magnitude, within the tile, of the block of this thread's line. Every thread must call it.
  __device__ __forceinline__ uint32_t search(const Line& line) const {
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
    for (int i = 0; i < kSquares; ++i) own = max(own, partials[i][threadIdx.x]);
    const auto shares = [&](int output) { return problem_.outputs[output].format.block_rows != 1; };
    if (!(shares(0) && problem_.outputs[0].elements.present()) && !shares(1)) return own;
    const uint32_t of_tile = team_max(own, kThreads);
    return shares(line.output) ? of_tile : own;
  }

  // `multipliers` has one for each line.
  template <int kOutput, DType kElement>
  __device__ __forceinline__ void store(const uint32_t* multipliers) const {
    constexpr bool kTransposed = kOutput == 1;
    const core::MutableMatrix& out = problem_.outputs[kOutput];
    const int first = kTransposed ? left_ : top_;
    const int lines = (kTransposed ? tile_.columns : tile_.rows) - first;
    const int64_t row = (kTransposed ? tile_.column * kTile : tile_.first_row) + first;
    const int64_t column = kTransposed ? tile_.row * kTile + top_ : tile_.column * kTile + left_;
    if (column >= out.k) return;
    const int count = cut(kVectorElements, out.k - column);
    const Words own = *reinterpret_cast<const Words*>(multipliers + kOutput * kTile + first);
    std::array<uint2, kVectorElements> codes;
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
    const auto write = [&]<bool kAligned>() {
      int64_t index = out.elements.index(tile_.batch, row, column);
#pragma unroll
      for (int i = 0; i < kVectorElements; ++i, index += out.elements.row_stride) {
        if (i < lines) store_bytes<kAligned>(out.elements, index, count, codes[i]);
      }
    };
    if (Vector::kAligned && (!kTransposed || count == kVectorElements)) {
      write.template operator()<true>();
    } else {
      write.template operator()<false>();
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
    const uint32_t amax_bits = square.search(line);
    if (uint32_t* const maximum = line.maximum(params); maximum != nullptr && line.is_owner)
      atomicMax(maximum, amax_bits);
    __syncthreads();
  }
}

template <class Source>
__global__ void __launch_bounds__(kThreads, Source::kMinCtas)
    quantize_both_ways(const __grid_constant__ Params params) {
  __shared__ __align__(16) uint32_t multipliers[kThreads];
  const auto& outputs = params.problem.outputs;
  const bool searches =
      params.maxima[1] == nullptr || (params.maxima[0] == nullptr && outputs[0].elements.present());
  ptx::launch_dependents_and_wait();
  // Backwards, since what was read or written last is still in the cache.
  for (int64_t item = params.order.count() - 1 - blockIdx.x; item >= 0; item -= gridDim.x) {
    const Tile tile = find_tile(params, item);
    Square<Source> square(params.problem, tile);
    square.template load<true>();
    const Line line(params, tile);
    const uint32_t* const maximum = line.maximum(params);
    const uint32_t earlier = maximum == nullptr ? 0 : *maximum;
    const uint32_t amax_bits = searches ? max(earlier, square.search(line)) : earlier;

    const core::MutableMatrix& out = outputs[line.output];
    const core::BlockScale scale = core::searched_scale(amax_bits, nullptr, out.elements.type);
    multipliers[threadIdx.x] = __float_as_uint(scale.multiplier);
    // Of the tiles that share a block, the one with its first element stores the scale.
    const int64_t along = line.output == 0 ? tile.column : tile.row;
    const int64_t across = line.output == 0 ? tile.first_row : tile.column;
    if (line.is_owner && (out.format.block_k != 0 || along == 0) &&
        (out.format.block_rows != 0 || across == 0))
      static_cast<float*>(out.scales.data)[out.scales.index(tile.batch, line.block.row, line.block.column)] =
          scale.scale;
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
  const auto is_aligned = [](const core::MutableMatrix& out) {
    return !out.elements.present() || rows_aligned(out, kVectorElements);
  };
  if (problem.k % kVectorElements != 0 || !rows_aligned(problem.source, sizeof(uint4)) ||
      !std::ranges::all_of(problem.outputs, is_aligned))
    return kKernels<Source<GatheredVector, DType::none, 1>>;
  if (problem.source.type == DType::f32) return kKernels<Source<FloatVector, DType::f32, 2>>;
  if (problem.source.type == DType::f16) return kKernels<Source<HalfVector, DType::f16, 3>>;
  return kKernels<Source<HalfVector, DType::bf16, 3>>;
}

// The table of groups leads the workspace, and both outputs' maxima follow.
struct Workspace {
  std::array<int64_t, 2> maxima{};  // how many
  int64_t maxima_at;
  int64_t bytes;

  explicit Workspace(const core::TransposedProblem& problem) {
    for (size_t i = 0; i < maxima.size(); ++i) {
      const core::MutableMatrix& out = problem.outputs[i];
      if (out.format.block_k == 0) maxima[i] = blocks_of(out, problem.batch).count();
    }
    planning::WorkspaceLayout layout;
    if (problem.groups.count > 0) layout.take((problem.groups.count + 1) * int64_t{sizeof(core::GroupEntry)});
    maxima_at = layout.take(core::capped_product(maxima[0] + maxima[1], sizeof(uint32_t)));
    bytes = layout.bytes();
  }
};

Params params_of(const core::TransposedProblem& problem, int most_band_tiles) {
  const int64_t rows = ceil_div(problem.outputs[1].k, kTile);
  const int band_tiles = cut(most_band_tiles, rows);
  const int64_t bands = ceil_div(rows, band_tiles);
  const Extent order(problem.batch * bands, ceil_div(problem.k, kTile), band_tiles);
  return {problem, {}, order, Divisor(bands), band_tiles, {}};
}

}  // namespace
}  // namespace quantizer

size_t quantize_transposed_workspace_bytes(const core::TransposedProblem& problem) {
  return quantizer::Workspace(problem).bytes;
}

void quantize_transposed(const core::TransposedProblem& problem, const Context& context) {
  using namespace quantizer;
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  const Kernels kernels = kernels_for(problem);
  Params params = params_of(problem, kBandTiles);
  const LaunchShape shape{
      .grid = striding_grid(params.order.count(), device), .block = dim3(kThreads), .dependent = true};
  if (problem.groups.count > 0) params.table = launch_group_table(problem.groups, kTile, context);

  const Workspace workspace(problem);
  if (const Extent all(1, 1, workspace.maxima[0] + workspace.maxima[1]); all.count() > 0) {
    auto* const maxima = reinterpret_cast<uint32_t*>(context.workspace.data() + workspace.maxima_at);
    if (workspace.maxima[0] > 0) params.maxima[0] = maxima;
    if (workspace.maxima[1] > 0) params.maxima[1] = maxima + workspace.maxima[0];
    launch_kernel(clear_maxima, stride_over(all, device, /*dependent=*/true), context.stream, maxima, all);
    launch_kernel(kernels.search, shape, context.stream, params);
  }
  launch_kernel(kernels.quantize, shape, context.stream, params);
}

}  // namespace lowmm::cuda
