// Validated problems, as plain data that kernels take by value. Every operand has a batch dimension here,
// strides count elements, and a dimension that is broadcast or has one entry has a stride of 0. K is the
// exception: with one entry its stride is 1. Four-bit elements have a column stride of 1 and even outer
// strides. After an odd K, the rest of a row's last byte is ignored when read, and written as zero.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/codec.hpp"
#include "core/element.hpp"
#include "core/packed_layout.hpp"
#include "core/portability.hpp"
#include "core/scale_rule.hpp"
#include "lowmm/format.hpp"
#include "lowmm/view.hpp"

namespace lowmm::core {

// [batch, row, column]. An array that is left out has the type `none`.
template <class Void>
struct BasicArray {
  Void* data = nullptr;
  DType type = DType::none;
  int64_t batch_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  LOWMM_HD bool present() const { return type != DType::none; }
  LOWMM_HD int64_t index(int64_t batch, int64_t row, int64_t column) const {
    return batch * batch_stride + row * row_stride + column * column_stride;
  }
};
using Array = BasicArray<const void>;
using MutableArray = BasicArray<void>;

template <class Void>
struct BasicMatrix {
  // When packed, only batch_stride applies: it is 0 or the elements of one padded matrix.
  BasicArray<Void> elements;
  BasicArray<Void> scales;  // [batch, row block, K block], of any type that the format allows
  Format format;
  int64_t rows = 0;
  int64_t k = 0;
  Packing packing = Packing::plain;
  bool constant = false;
  BasicArray<Void> offsets{};       // as the scales, but with a type and strides of their own
  BasicArray<Void> global_scale{};  // [batch, 1, 1], FP32

  LOWMM_HD KBlockLayout k_block_layout() const { return KBlockLayout::of(rows, bytes_of(elements.type, k)); }

  LOWMM_HD AtomLayout atom_layout() const {
    return AtomLayout::of(format, rows, k, scales.type, offsets.type);
  }

  // If true, the scales and offsets share the elements' data, and their strides do not apply.
  LOWMM_HD bool scales_in_atoms() const { return core::scales_in_atoms(packing, format); }

  LOWMM_HD bool is_spread() const { return packing == kAtomPacking && elements.type == DType::e2m1; }

  // The byte from elements.data at which an element's atom starts.
  LOWMM_HD int64_t atom_byte(int64_t batch, int64_t row, int64_t column) const {
    return batch * (elements.batch_stride >> 1) + atom_layout().atom_offset(row, column);
  }

  // The index of an element from elements.data, in any layout.
  LOWMM_HD int64_t element_index(int64_t batch, int64_t row, int64_t column) const {
    if (packing == Packing::plain) return elements.index(batch, row, column);
    if (packing == kAtomPacking) return 2 * atom_byte(batch, row, column) + AtomLayout::nibble(row, column);
    const int bytes = element_bytes(elements.type);
    return batch * elements.batch_stride + k_block_layout().offset(row, column * bytes) / bytes;
  }

  // The code of a 4-bit element, in any layout.
  LOWMM_HD uint8_t nibble(int64_t batch, int64_t row, int64_t column) const {
    const int64_t index = element_index(batch, row, column);
    if (!is_spread()) return load_nibble(elements.data, index);
    const uint32_t word = static_cast<const uint32_t*>(elements.data)[index >> 3];
    return SpreadWord::nibbles(word, static_cast<int>(index & 3)) >> (index & 4) * 4 & 15;
  }

  // Shifts, since block sizes are powers of two and a GPU divides slowly.
  LOWMM_HD int64_t row_block(int64_t row) const {
    return format.block_rows == 0 ? 0 : row >> trailing_zeros(format.block_rows);
  }
  LOWMM_HD int64_t k_block(int64_t column) const {
    return format.block_k == 0 ? 0 : column >> trailing_zeros(format.block_k);
  }

  // The indices, from scales.data and offsets.data, of the scale and the offset that cover an element.
  LOWMM_HD int64_t scale_index(int64_t batch, int64_t row, int64_t column) const {
    return block_index(scales, AtomLayout::kCodeBytes, batch, row, column);
  }
  LOWMM_HD int64_t offset_index(int64_t batch, int64_t row, int64_t column) const {
    return block_index(offsets, atom_layout().offsets_begin(), batch, row, column);
  }

  // For the scales or the offsets, which in an atom start at the byte `in_atom`.
  LOWMM_HD int64_t block_index(const BasicArray<Void>& part, int in_atom, int64_t batch, int64_t row,
                               int64_t column) const {
    if (!scales_in_atoms()) return part.index(batch, row_block(row), k_block(column));
    return ((atom_byte(batch, row, column) + in_atom) >> element_bytes(part.type) / 2) +
           atom_layout().slot(row, column);
  }

  // The global scale, or 1 for a format that has none.
  LOWMM_HD float global(int64_t batch) const {
    if (!global_scale.present()) return 1.0F;
    return static_cast<const float*>(global_scale.data)[batch * global_scale.batch_stride];
  }
};
using Matrix = BasicMatrix<const void>;
using MutableMatrix = BasicMatrix<void>;

// The epilogue: what happens to a finished, scaled accumulator.
struct Output {
  MutableArray values;  // [batch, m, n]
  Array bias;           // [batch, 1, n]
  bool accumulate = false;
  // What `accumulate` adds has the type and strides of `values`, and lies this many bytes from them. It is
  // aligned as they are, up to 16 bytes.
  int64_t addend_offset = 0;

  LOWMM_HD Array addend() const {
    return {reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(values.data) + addend_offset),
            values.type, values.batch_stride, values.row_stride, values.column_stride};
  }
};

// Back ends never see a problem whose batch, m or n is 0. They do see k = 0.
struct GemmProblem {
  int64_t batch = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Matrix a;
  Matrix w;
  Output out;
  bool fast_accum = false;
  Device device;
  Math math = Math::full;  // tf32 only where an operand is FP32
};

struct QuantizeProblem {
  int64_t batch = 1;
  Array source;
  MutableMatrix out;                // plain
  const float* amax_cap = nullptr;  // scale_ub
  Array given_scales;               // FP32, indexed as out.scales
  Device device;
  ScaleRule rule{};
  Array given_global_scale{};  // [batch, 1, 1], FP32; it is copied to out.global_scale
};

struct DequantizeProblem {
  int64_t batch = 1;
  Matrix source;
  MutableArray out;
  Device device;
};

// pack and unpack: elements, scales, offsets and global scale in another order. Padding in `to` is zeroed.
struct ReorderProblem {
  int64_t batch = 1;
  Matrix from;
  MutableMatrix to;
  Device device;
};

// One-byte scales between a strided array and the order of core::ScaleTiles. Only one of the two is written:
// `tiled`, padding included, if to_tiles. No size is 0.
struct ScaleTilesProblem {
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  MutableArray plain;
  uint8_t* tiled = nullptr;
  bool to_tiles = false;
  Device device;
};

}  // namespace lowmm::core
