// The scales that bring rows into FP16's range. A CTA takes a few rows, and a team of threads each of them.
#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "cuda/convert/codes.cuh"
#include "cuda/convert/pairing.cuh"
#include "cuda/convert/rewrite.hpp"
#include "cuda/element.cuh"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda {
namespace conversion {
namespace {

constexpr int kThreads = 512;
constexpr int kInFlight = 4;
constexpr int kTopExponent = 14;

// How a CTA's threads divide its rows. A row's pieces are its vectors, or its blocks of scales.
struct Teams {
  int64_t pieces;
  int size_shift;
  bool rows_first;  // neighbouring threads take neighbouring rows

  LOWMM_HD int size() const { return 1 << size_shift; }
  LOWMM_HD int rows() const { return kThreads >> size_shift; }
};

// Magnitudes order as their bits do. One that is not finite spoils the row's results under any scale.
__device__ __forceinline__ uint32_t largest_bf16(const core::Matrix& matrix, const Teams& teams,
                                                 const Position& first) {
  const auto* row = static_cast<const std::byte*>(matrix.elements.data);
  const int64_t stride = matrix.packing == Packing::plain ? 2 * matrix.elements.column_stride : 2;
  uint32_t pair = 0;
  for (int64_t piece = first.column; piece < teams.pieces; piece += kInFlight * teams.size()) {
    std::array<CodeLoader<kVectorElements, 2>, kInFlight> loaders;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t column = (piece + i * teams.size()) * kVectorElements;
      if (column >= matrix.k) break;
      loaders[i].start({row + 2 * matrix.element_index(first.batch, first.row, column), stride,
                        cut(2 * kVectorElements, matrix.k - column)},
                       column > 0);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
#pragma unroll
      for (const uint32_t word : loaders[i].codes().words) pair = __vmaxu2(pair, word & 0x7FFF7FFFU);
    }
  }
  return max(pair << 16, pair & 0xFFFF0000U);
}

// What the scales and offsets allow, with codes up to `largest_code`.
__device__ __forceinline__ uint32_t largest_scaled(const core::Matrix& matrix, const Teams& teams,
                                                   const Position& first, float largest_code) {
  uint32_t bits = 0;
#pragma unroll 1
  for (int64_t piece = first.column; piece < teams.pieces; piece += teams.size()) {
    const int64_t column = piece * matrix.format.block_k;
    const float scale = fabsf(scale_at(matrix, first.batch, first.row, column));
    const float offset = fabsf(offset_at(matrix, first.batch, first.row, column));
    bits = max(bits, core::magnitude_bits(fmaf(largest_code, scale, offset)));
  }
  return bits;
}

template <bool kScaled>
__global__ void __launch_bounds__(kThreads, 2)
    row_scales_kernel(const __grid_constant__ RewriteSource from, float* scales, const Teams teams,
                      const Extent items, float largest_code) {
  __shared__ uint32_t largest[kThreads];
  begin(from.pairing);
  const auto thread = static_cast<int>(threadIdx.x);
  const int team = teams.rows_first ? thread & (teams.rows() - 1) : thread >> teams.size_shift;
  const int member = teams.rows_first ? thread / teams.rows() : thread & (teams.size() - 1);
  for (int64_t item = blockIdx.x; item < items.count(); item += gridDim.x) {
    const Position at = items.position(item);
    if (from.skips(at.batch)) continue;
    const Position first{at.batch, at.row * teams.rows() + team, member};
    if (member == 0) largest[team] = 0;
    __syncthreads();
    if (first.row < from.rows) {
      atomicMax(&largest[team], kScaled ? largest_scaled(from.matrix, teams, first, largest_code)
                                        : largest_bf16(from.matrix, teams, first));
    }
    __syncthreads();
    if (member != 0 || first.row >= from.rows) continue;
    const int field = max(static_cast<int>(largest[team] >> 23) - kTopExponent, 1);
    scales[at.batch * from.rows + first.row] = __int_as_float(field << 23);
  }
  end(from.pairing);
}

}  // namespace
}  // namespace conversion

void find_row_scales(const RewriteSource& from, float* scales, const planning::DeviceModel& device,
                     const Context& context) {
  using namespace conversion;
  const core::Matrix& matrix = from.matrix;
  const bool scaled = matrix.format.scaled;
  const core::Array& read = scaled ? matrix.scales : matrix.elements;
  const bool rows_first = matrix.scales_in_atoms() || (read.row_stride == 1 && read.column_stride > 1);
  const int64_t pieces = block_count(matrix.k, scaled ? matrix.format.block_k : kVectorElements);
  // Teams are as small as still gives every SM its threads.
  const int64_t filling = ceil_div(int64_t{2} * kThreads * device.processors, from.batch * from.rows);
  const int64_t size =
      std::min({pieces, std::max<int64_t>(filling, 32), int64_t{rows_first ? kThreads / 8 : kThreads}});
  const Teams teams{pieces, static_cast<int>(std::bit_width(static_cast<uint64_t>(size - 1))), rows_first};
  const Extent items(from.batch, ceil_div(from.rows, teams.rows()), 1);
  const float largest_code = core::is_4bit(matrix.format.element) ? 8
                             : matrix.format.element == DType::i8 ? 128
                                                                  : 448;
  launch_kernel(scaled ? row_scales_kernel<true> : row_scales_kernel<false>,
                {.grid = striding_grid(std::min<int64_t>(items.count(), 8 * device.processors), device),
                 .block = dim3(kThreads),
                 .dependent = true,
                 .max_shared_carveout = scaled},
                context.stream, from, scales, teams, items, largest_code);
}

}  // namespace lowmm::cuda
