// Convolution as an implicit GEMM: the blocked GEMM's packing step gathers the windows.
#include "cpu/conv.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "core/fake_fp4.hpp"
#include "cpu/blocked.hpp"
#include "cpu/rows.hpp"

namespace lowmm::cpu {
namespace {

using simd::kDepth;
using simd::kDepthPitch;

// The position in x of a window's first tap, or of a column of K relative to that tap.
struct Place {
  core::Dims3 at;
  int64_t index;
};

Place column_place(const core::ConvProblem& problem, int64_t channel, int64_t tap) {
  core::Dims3 at = core::place_in(problem.shape.window, tap);
  for (int axis = 0; axis < 3; ++axis) at[axis] *= problem.shape.dilation[axis];
  return {at, problem.x.index(0, channel, at)};
}

bool is_inside(const core::ConvShape& shape, const core::Dims3& origin, const core::Dims3& offset) {
  const auto within = [&](int axis) {
    return static_cast<unsigned>(origin[axis] + offset[axis]) < static_cast<unsigned>(shape.input[axis]);
  };
  return within(0) && within(1) && within(2);
}

// Calls visit(the window's place, its row of `values`).
template <class Visit>
void for_each_window(const core::ConvProblem& problem, const Block& block, float* values,
                     const Visit& visit) {
  const core::ConvShape& shape = problem.shape;
  const int64_t first = block.batch * shape.pixels() + block.row;
  int64_t batch = first / shape.pixels();
  core::Dims3 pixel = core::place_in(shape.output, first % shape.pixels());
  for (int64_t row = 0; row < block.rows; ++row) {
    core::Dims3 origin;
    for (int axis = 0; axis < 3; ++axis)
      origin[axis] = pixel[axis] * shape.stride[axis] - shape.pad_before[axis];
    visit(Place{origin, problem.x.index(batch, 0, origin)}, values + row * kDepthPitch);
    int axis = 2;
    for (; axis >= 0 && ++pixel[axis] == shape.output[axis]; --axis) pixel[axis] = 0;
    if (axis < 0) ++batch;
  }
}

float scale_of(const core::ConvProblem& problem) {
  return problem.x_scale.present() ? *static_cast<const float*>(problem.x_scale.data) : kNoScale;
}

// Code 0 is zero in every type.
template <class Code>
void gather(const core::ConvProblem& problem, const Place& window, std::span<const Place> columns,
            void* target) {
  const core::ConvShape& shape = problem.shape;
  const auto* x = static_cast<const Code*>(problem.x.data);
  auto* codes = static_cast<Code*>(target);
  if (is_inside(shape, window.at, {}) &&
      is_inside(shape, window.at, {shape.reach(0), shape.reach(1), shape.reach(2)})) {
    for (const Place& column : columns) *codes++ = x[window.index + column.index];
    return;
  }
  for (const Place& column : columns)
    *codes++ = is_inside(shape, window.at, column.at) ? x[window.index + column.index] : Code{};
}

// x has the operands' type, and contiguous channels.
void read_windows_by_taps(const core::ConvProblem& problem, const Block& block, float* values) {
  struct Piece {
    Place place;
    int64_t count;
  };
  std::array<Piece, kDepth> storage;
  size_t pieces = 0;
  const int channels = problem.shape.channels;
  for (int64_t k = block.column, end = k + block.columns; k < end; k += storage[pieces++].count) {
    storage[pieces] = {column_place(problem, k % channels, k / channels),
                       std::min(channels - k % channels, end - k)};
  }
  const auto decode = simd::kernels().codec(problem.x.type).decode;
  const float scale = scale_of(problem);
  const simd::ScaleLayout one_scale;
  for_each_window(problem, block, values, [&](const Place& window, float* row) {
    for (const auto& [place, count] : std::span(storage.data(), pieces)) {
      if (is_inside(problem.shape, window.at, place.at)) {
        decode(problem.x.data, window.index + place.index, count, {&scale}, one_scale, row);
      } else {
        std::fill_n(row, count, 0.0F * scale);
      }
      row += count;
    }
  });
}

// Takes any x, and rounds or fake-quantizes it.
void read_windows_by_channels(const core::ConvProblem& problem, const Block& block, float* values) {
  static_assert(kDepth % 256 == 0, "no FP4 block may span two calls");
  const simd::Kernels& simd = simd::kernels();
  std::array<Place, kDepth> storage;
  const std::span columns(storage.data(), block.columns);
  const int taps = problem.shape.taps();
  for (int64_t i = 0; i < block.columns; ++i)
    columns[i] = column_place(problem, (block.column + i) / taps, (block.column + i) % taps);

  const DType type = problem.x.type;
  const int bytes = core::element_bytes(type);
  const auto gather_codes = bytes == 4 ? gather<float> : bytes == 2 ? gather<uint16_t> : gather<uint8_t>;
  const float scale = scale_of(problem);
  const int fp4_block = problem.fp4_block;
  const float global = fp4_block != 0 ? core::fp4_global_scale(*problem.act_amax) : 0;
  for_each_window(problem, block, values, [&](const Place& window, float* row) {
    if (type == DType::f32) {
      gather_codes(problem, window, columns, row);
      if (fp4_block == 0 && problem.operands != DType::f32) simd.round_to_bf16(row, block.columns);
    } else {
      std::array<uint16_t, kDepth> codes;
      gather_codes(problem, window, columns, codes.data());
      read_run(simd, {codes.data(), type, 0, 0, 1}, {0, 0, 0, block.columns}, scale, row);
    }
    for (int64_t first = 0; fp4_block != 0 && first < block.columns; first += fp4_block) {
      const int64_t count = std::min<int64_t>(fp4_block, block.columns - first);
      const auto amax = core::bit_cast<float>(simd.amax_bits(row + first, count));
      simd.fake_fp4(row + first, count, core::fp4_block_scale(amax, global));
    }
  });
}

}  // namespace

void conv3d(const core::ConvProblem& problem, core::FilterOrder order, int threads) {
  const auto read = order == core::FilterOrder::taps ? read_windows_by_taps : read_windows_by_channels;
  gemm_blocked(problem.gemm(order), threads,
               [&](const Block& block, float* values) { read(problem, block, values); });
}

}  // namespace lowmm::cpu
