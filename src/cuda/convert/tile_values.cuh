// The values of a tile of a matrix in any format and layout, as FP32.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/scale_rule.hpp"
#include "cuda/alignment.hpp"
#include "cuda/convert/tile_readers.cuh"

namespace lowmm::cuda::conversion {

template <class Void>
bool is_across(const core::BasicArray<Void>& array) {
  return array.row_stride == 1 && array.column_stride != 1;
}

// Whether each vector is contiguous, and aligned for one load or store.
template <class Void>
bool has_aligned_vectors(core::BasicArray<Void> array, bool across) {
  if (across) std::swap(array.row_stride, array.column_stride);
  return rows_aligned(array, std::min(core::element_bits(array.type), 16));
}

struct SourceWalks {
  Walk elements;
  Walk scales;
  Walk offsets;

  static SourceWalks of(const core::Matrix& matrix) {
    const bool plain = matrix.packing == Packing::plain;
    Walk elements = Walk::of(
        matrix.elements.data, [&](auto... at) { return element_byte(matrix, at...); },
        plain && is_across(matrix.elements));
    elements.aligned = !plain || has_aligned_vectors(matrix.elements, elements.across);
    const auto factors = [&](const core::Array& array, auto index_of) {
      if (!array.present()) return Walk{};
      const auto byte_of = [&](auto... at) {
        return (matrix.*index_of)(at...) * core::element_bytes(array.type);
      };
      return Walk::of(array.data, byte_of, /*across=*/false, matrix.format.block_rows > kTileRows ? 1 : 0);
    };
    return {elements, factors(matrix.scales, &core::Matrix::scale_index),
            factors(matrix.offsets, &core::Matrix::offset_index)};
  }
};

// Each vector's scale and offset.
struct Factors {
  PerVector<float> scales;
  PerVector<float> offsets;

  __device__ __forceinline__ void apply(PerVector<Values>& values, float global = 1) const {
#pragma unroll
    for (int i = 0; i < kTileVectors; ++i) {
#pragma unroll
      for (float& value : values[i]) value = core::dequantized(value, scales[i], offsets[i], global);
    }
  }
};

template <class Reader, Spread kSpread>
class ValueReader {
 public:
  struct Loads {
    typename Reader::Loads elements;
    PerVector<uint32_t> scales;
    PerVector<uint32_t> offsets;
  };

  __device__ __forceinline__ ValueReader(const core::Matrix& matrix, const SourceWalks& walks,
                                         const Position& origin = {})
      : elements_(matrix, walks.elements, origin),
        scales_(matrix.scales.type, walks.scales, matrix.scale_index(0, first().row, first().column), origin),
        offsets_(matrix.offsets.type, walks.offsets, matrix.offset_index(0, first().row, first().column),
                 origin) {}

  template <bool kWhole = false>
  __device__ __forceinline__ Loads start(const Tile& tile) const {
    return {elements_.template start<kWhole>(tile), scales_.template start<kWhole>(tile),
            offsets_.template start<kWhole>(tile)};
  }

  __device__ __forceinline__ PerVector<Values> elements(const Loads& loads) const {
    return elements_.values(loads.elements);
  }

  // An absent offset is -0, since adding that changes no value.
  __device__ __forceinline__ Factors factors(const Loads& loads) const {
    return {scales_.values(loads.scales, 1), offsets_.values(loads.offsets, -0.0F)};
  }

 private:
  __device__ __forceinline__ static Place first() { return Place::of<kSpread>(0, false); }

  Reader elements_;
  FactorReader<kSpread> scales_;
  FactorReader<kSpread> offsets_;
};

// Returns use(std::type_identity<the reader of the matrix's elements>).
template <Spread kSpread, class Use>
auto with_reader(const core::Matrix& matrix, const Use& use) {
  if (matrix.packing == core::kAtomPacking) return use(std::type_identity<AtomReader<kSpread>>());
  switch (core::element_bits(matrix.elements.type)) {
    case 4: return use(std::type_identity<ElementReader<4, kSpread>>());
    case 8: return use(std::type_identity<ElementReader<8, kSpread>>());
    case 16: return use(std::type_identity<ElementReader<16, kSpread>>());
    default: return use(std::type_identity<ElementReader<32, kSpread>>());
  }
}

}  // namespace lowmm::cuda::conversion
