// Brings an operand's bytes and scales to shared memory. It reads nothing outside the operand.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/packed_layout.hpp"
#include "cuda/element.cuh"
#include "cuda/pair_codec.cuh"
#include "cuda/portable/operand_panel.hpp"
#include "cuda/ptx/async_copy.cuh"

namespace lowmm::cuda::portable {

// The first `valid_bytes` of a word whose elements lie `stride` bytes apart, and then zeros.
template <class Element>
__device__ __forceinline__ uint32_t gather_word(const std::byte* source, int64_t stride, int valid_bytes) {
  constexpr int kSize = sizeof(Element);
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < 4 / kSize; ++i) {
    const uint32_t element =
        i * kSize < valid_bytes ? *reinterpret_cast<const Element*>(source + i * stride) : 0;
    word |= element << 8 * kSize * i;
  }
  return word;
}

// The next two are not inlined: a copy for each operand of each kernel would take minutes to compile.

// Dequantizes a stage's 4-bit elements to the panel's type, with zeros past K.
inline __device__ __noinline__ void dequant_panel(const OperandPanel& operand, int64_t batch,
                                                  int64_t first_row, int rows, int64_t column,
                                                  std::byte* stage) {
  const core::Matrix& matrix = operand.matrix;
  const int row_shift = trailing_zeros(operand.panel.depth / kVectorElements);
  const int within = static_cast<int>(threadIdx.x) * kVectorElements & (operand.panel.depth - 1);
  column += within;
  const int count = cut(kVectorElements, max(matrix.k - column, int64_t{0}));
#pragma unroll 1
  for (int row = static_cast<int>(threadIdx.x >> row_shift); row < rows;
       row += static_cast<int>(blockDim.x >> row_shift)) {
    Values values{};
    if (count > 0) {
      const float scale =
          planning::scales_elements(matrix.format) ? scale_at(matrix, batch, first_row + row, column) : 1.0F;
      const float offset = offset_at(matrix, batch, first_row + row, column);
      values = nibble_values(matrix, batch, first_row + row, column);
#pragma unroll
      for (int i = 0; i < kVectorElements; ++i)
        values[i] = i < count ? core::dequantized(values[i], scale, offset) : 0.0F;
    }
    store_values(stage + operand.panel.offset(row, within << operand.panel.element_shift), operand.panel.type,
                 values);
  }
}

// One row's scales, as FP32. A plane past K repeats the last one.
inline __device__ __noinline__ void dequant_scales(const OperandPanel& operand, int64_t batch, int64_t row,
                                                   int64_t column, float* target) {
  const core::Matrix& matrix = operand.matrix;
#pragma unroll 1
  for (int left = operand.panel.scale_count; left > 0; --left, target += operand.panel.scale_step) {
    *target = matrix.format.global ? matrix.global(batch) : scale_at(matrix, batch, row, column);
    column = min(column + planning::PanelLayout::kPlaneDepth, matrix.k - 1);
  }
}

template <class Config, int kRows>
class Loader {
  using PanelCursor = Cursor<Config::kDepth, Config::kThreads>;
  using Unit = typename PanelCursor::Unit;

 public:
  __device__ __forceinline__ Loader(const OperandPanel& operand, const Rows& rows)
      : operand_(operand), rows_(rows), cursor_(operand, rows, thread()) {}

  __device__ __forceinline__ void load_panel(int64_t column, std::byte* stage) const {
    std::byte* target = stage + cursor_.offset();
    if (operand_.access == Access::vectors) {
      copy_vectors(cursor_.unit(column), target);
      return;
    }
    const Unit unit = cursor_.unit(column);
    if (operand_.access == Access::words) {
      copy_words(unit, target);
    } else if (Config::Arithmetic::kTakesNibbles && operand_.access == Access::dequantized) {
      dequant_panel(operand_, rows_.batch, rows_.first, rows_.count, column, stage);
    } else if (operand_.panel.element_shift == 0) {
      gather<uint8_t>(unit, target);
    } else {
      gather<uint16_t>(unit, target);
    }
  }

  // Loads each row's scales for the stage that starts at `column`.
  __device__ __forceinline__ void load_scales(int64_t column, std::byte* stage) const {
    static_assert(Config::kThreads >= kRows);
    if (operand_.panel.scale_count == 0 || thread() >= rows_.count) return;
    const core::Matrix& matrix = operand_.matrix;
    const int64_t row = rows_.first + thread();
    float* target = reinterpret_cast<float*>(stage + operand_.panel.scales) + thread();
    if (operand_.copies_scales) {
      const int64_t index = matrix.scales.index(rows_.batch, matrix.row_block(row), matrix.k_block(column));
      ptx::copy_async<sizeof(float)>(target, static_cast<const float*>(matrix.scales.data) + index,
                                     sizeof(float));
    } else if constexpr (Config::Arithmetic::kTakesNibbles) {
      dequant_scales(operand_, rows_.batch, row, column, target);
    }
  }

 private:
  __device__ __forceinline__ static int thread() { return static_cast<int>(threadIdx.x); }

  __device__ __forceinline__ void copy_vectors(Unit unit, std::byte* target) const {
    if (unit.valid_bytes % 16 != 0) return copy_row_ends(unit, target, 16);
    constexpr int kMostBytes = kRows * Config::kDepth * core::element_bytes(Config::Arithmetic::kDequantized);
    constexpr int kMostUnits = ceil_div(kMostBytes, 16 * Config::kThreads);
#pragma unroll
    for (int i = 0; i < kMostUnits;
         ++i, target += cursor_.offset_step(), unit.source += cursor_.source_step()) {
      if (i < cursor_.units()) ptx::copy_async<16>(target, unit.source, unit.valid_bytes);
    }
  }

  __device__ __forceinline__ void copy_words(Unit unit, std::byte* target) const {
    if (unit.valid_bytes % 4 != 0) return copy_row_ends(unit, target, 4);
#pragma unroll 1
    for (int left = cursor_.units(); left > 0; --left) {
      ptx::copy_async<4>(target, unit.source, unit.valid_bytes);
      target += cursor_.offset_step();
      unit.source += cursor_.source_step();
    }
  }

  // An asynchronous copy reads all of its bytes even where it keeps only some, which at the end of the
  // last row would pass the end of the buffer.
  __device__ __forceinline__ void copy_row_ends(Unit unit, std::byte* target, int unit_bytes) const {
#pragma unroll 1
    for (int left = cursor_.units(); left > 0; --left) {
#pragma unroll 1
      for (int at = 0; at < unit_bytes; at += 4) {
        *reinterpret_cast<uint32_t*>(target + at) =
            gather_word<uint8_t>(unit.source + at, 1, unit.valid_bytes - at);
      }
      target += cursor_.offset_step();
      unit.source += cursor_.source_step();
    }
  }

  // These loads pass through registers, so several are started before the first is waited for.
  template <class Element>
  __device__ __forceinline__ void gather(Unit unit, std::byte* target) const {
    constexpr int kWords = 4 * sizeof(Element);
#pragma unroll 1
    for (int left = cursor_.units(); left > 0; left -= kWords) {
      std::array<uint32_t, kWords> words;
#pragma unroll
      for (int i = 0; i < kWords; ++i, unit.source += cursor_.source_step()) {
        words[i] = gather_word<Element>(unit.source, operand_.column_stride, i < left ? unit.valid_bytes : 0);
      }
#pragma unroll
      for (int i = 0; i < kWords; ++i, target += cursor_.offset_step()) {
        if (i < left) *reinterpret_cast<uint32_t*>(target) = words[i];
      }
    }
  }

  const OperandPanel& operand_;
  Rows rows_;
  PanelCursor cursor_;
};

// The atoms of a tile's rows are one run of bytes, which is copied as it is.
template <class Config>
class AtomLoader {
 public:
  __device__ __forceinline__ AtomLoader(const OperandPanel& operand, const core::AtomLayout& layout,
                                        const Rows& rows, int64_t column)
      : source_(operand.data + operand.matrix.atom_byte(rows.batch, rows.first, column) + own_byte()),
        k_block_bytes_(layout.atom_offset(0, core::AtomLayout::kDepth)),
        target_(operand.panel.begin + own_byte()),
        bytes_(ceil_div(rows.count, core::AtomLayout::kRows) * layout.atom_bytes() - own_byte()) {}

  // Each call takes the next K block.
  __device__ __forceinline__ void load_next(std::byte* stage) {
    constexpr int kMostBytes = Config::kBlockN / core::AtomLayout::kRows * core::AtomLayout::kMaxAtomBytes;
    std::byte* const target = stage + target_;
#pragma unroll
    for (int byte = 0; byte < kMostBytes; byte += Config::kThreads * kUnitBytes) {
      if (byte < bytes_) ptx::copy_async<kUnitBytes>(target + byte, source_ + byte, kUnitBytes);
    }
    source_ += k_block_bytes_;
  }

 private:
  static constexpr int kUnitBytes = 16;

  __device__ __forceinline__ static int own_byte() { return static_cast<int>(threadIdx.x) * kUnitBytes; }

  const std::byte* source_;
  int64_t k_block_bytes_;
  int target_;
  int bytes_;
};

}  // namespace lowmm::cuda::portable
