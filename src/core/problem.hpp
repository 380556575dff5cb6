// Validated problems, as plain data that kernels take by value. Every operand has a batch side
// here, strides count elements, and a side that is broadcast or has one entry has a stride of 0.
// K is the exception: with one entry its stride is 1.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/packed_layout.hpp"
#include "core/portability.hpp"
#include "lowmm/format.hpp"
#include "lowmm/view.hpp"

namespace lowmm::core {

LOWMM_HD constexpr int element_bytes(DType type) {
  if (type == DType::f32) return 4;
  return type == DType::f16 || type == DType::bf16 ? 2 : 1;
}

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
  BasicArray<Void> scales;  // [batch, row block, K block]
  Format format;
  int64_t rows = 0;
  int64_t k = 0;
  Packing packing = Packing::plain;
  bool constant = false;

  LOWMM_HD SlabLayout slab_layout() const { return SlabLayout::of(rows, k * element_bytes(elements.type)); }

  // The index of an element from elements.data, in either layout.
  LOWMM_HD int64_t element_index(int64_t batch, int64_t row, int64_t column) const {
    if (packing == Packing::plain) return elements.index(batch, row, column);
    const int bytes = element_bytes(elements.type);
    return batch * elements.batch_stride + slab_layout().offset(row, column * bytes) / bytes;
  }

  // The index from scales.data of the scale that covers an element.
  LOWMM_HD int64_t scale_index(int64_t batch, int64_t row, int64_t column) const {
    return scales.index(batch, format.block_rows == 0 ? 0 : row / format.block_rows,
                        format.block_k == 0 ? 0 : column / format.block_k);
  }
};
using Matrix = BasicMatrix<const void>;
using MutableMatrix = BasicMatrix<void>;

// What happens to a finished, scaled sum.
struct Output {
  MutableArray values;  // [batch, m, n]
  Array bias;           // [batch, 1, n]
  bool accumulate = false;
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
};

struct QuantizeProblem {
  int64_t batch = 1;
  Array source;
  MutableMatrix out;                // plain
  const float* amax_cap = nullptr;  // scale_ub
  Array given_scales;               // indexed as out.scales
  Device device;
};

struct DequantizeProblem {
  int64_t batch = 1;
  Matrix source;
  MutableArray out;
  Device device;
};

// pack and unpack: the same elements and scales in another order. A packed `to` gets its padding zeroed.
struct ReorderProblem {
  int64_t batch = 1;
  Matrix from;
  MutableMatrix to;
  Device device;
};

}  // namespace lowmm::core
