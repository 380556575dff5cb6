// The inner loops, as a table for the best instruction set of this CPU. They are compiled once for
// each set; the code that calls them is plain C++, compiled once, and sees no Highway header.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "core/scale_rule.hpp"
#include "lowmm/view.hpp"

namespace lowmm::cpu::simd {

// The blocked GEMM takes K in steps of kDepth, in rows of kDepthPitch floats. The padding keeps the rows of a
// tile in different cache sets.
inline constexpr int kDepth = 256;
inline constexpr int kDepthPitch = kDepth + 16;

// The dot kernel takes K in chunks of this size, a multiple of every format's block.
inline constexpr int64_t kDotStretch = 4096;
inline constexpr int64_t kDotPitch = kDotStretch + 16;
inline constexpr int kDotRows = 4;           // the most rows of A in one call
inline constexpr int kDotColumns = 4;        // the rows of W in one call
inline constexpr int kInterleavedSteps = 4;  // the steps in one vector of INT4 codes

inline constexpr float kNoScale = 1;
inline constexpr int kMinBlock = 16;  // of any format along K, so that no vector spans two blocks

// The scales of a run of one row, from the block of its first element on.
struct RowScales {
  const float* scales = &kNoScale;
  const float* offsets = nullptr;  // dense; INT4 only
};

// How scales apply, which is the same for every row.
struct ScaleLayout {
  int64_t stride = 0;
  float global = 1;     // E2M1 only
  int block_bits = 62;  // a block has 2^block_bits elements
  int64_t skipped = 0;  // the elements of the first block before the run: a multiple of Kernels::step

  int64_t block_of(int64_t element) const { return (skipped + element) >> block_bits; }
};

// One run of a row of W, as it is stored.
struct DotColumn {
  const std::byte* data = nullptr;
  const std::byte* next = nullptr;  // a run that a later call takes, and this one prefetches
  RowScales row;
};

struct Dot {
  const float* a = nullptr;  // dequantized, [a_rows, kDotPitch]
  int a_rows = 0;
  std::array<DotColumn, kDotColumns> columns{};
  ScaleLayout layout{};      // the runs start a block
  int64_t count = 0;         // it and the blocks are multiples of Kernels::step
  bool interleaved = false;  // `a` is interleaved; only for INT4 without offsets, in whole groups
  float* sums = nullptr;     // the accumulators, [a_rows, kDotColumns]
  int64_t sums_pitch = 0;
};

// The loops for one element type. `index` counts elements from `data`, and is even for the 4-bit types.
struct Codec {
  void (*decode)(const void* data, int64_t index, int64_t count, RowScales row, const ScaleLayout& layout,
                 float* values);
  void (*encode)(const float* values, int64_t count, void* data, int64_t index);
  void (*dot)(const Dot& dot);
};

struct Kernels {
  std::string_view instruction_set;
  int step;  // the floats in two vectors: what a decoder yields at once, and the width of a tile
  int tile_rows;

  const Codec& (*codec)(DType type);

  // The largest core::magnitude_bits().
  uint32_t (*amax_bits)(const float* values, int64_t count);

  // Lowers range.min and raises range.max to take in the values.
  void (*extend_range)(const float* values, int64_t count, core::BlockRange& range);

  // In place, core::to_element_under_given() if the scale is `given`, or else core::to_element().
  void (*to_elements)(float* values, int64_t count, core::BlockScale block, DType element, bool given);

  // In place, the nearest BF16 values. With a scale, those of core::fake_fp4().
  void (*round_to_bf16)(float* values, int64_t count);
  void (*fake_fp4)(float* values, int64_t count, float scale);

  // Reorders each group of kInterleavedSteps steps for Dot::interleaved.
  void (*interleave)(float* values, int64_t count);

  // [step, kDepthPitch] to [depth, step], with depth rounded up to 4.
  void (*transpose_panel)(const float* rows, int depth, float* panel);

  // sums[rows, step] += a[rows, kDepthPitch] x panel[depth, step], for any number of rows.
  void (*multiply_panel)(const float* a, int64_t rows, const float* panel, int depth, float* sums,
                         int64_t sums_pitch);
};

const Kernels& kernels();

// For tests: the instruction sets of this build that run here, and a way to make kernels() take one of them,
// or the best again with 0. No GEMM may be in flight meanwhile.
std::vector<int64_t> instruction_sets();
void use_instruction_set(int64_t set);

}  // namespace lowmm::cpu::simd
