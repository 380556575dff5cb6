// How a thread reads its part of a tile. A reader is made once, start() begins a tile's loads, and what uses
// them comes after the start of all the readers. kWhole promises a tile with no edge, and aligned vectors.
// A reader counts its tiles from an `origin`.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "core/problem.hpp"
#include "cuda/convert/tile.cuh"
#include "cuda/pair_codec.cuh"

namespace lowmm::cuda::conversion {

LOWMM_HD int64_t element_byte(const core::Matrix& matrix, int64_t batch, int64_t row, int64_t column) {
  const int64_t index = matrix.element_index(batch, row, column);
  return core::is_4bit(matrix.elements.type) ? index >> 1 : index * core::element_bytes(matrix.elements.type);
}

template <class Convert>
__device__ __forceinline__ auto each_vector(const Convert& convert) {
  return std::array{convert(0), convert(1), convert(2), convert(3)};
}

__device__ __forceinline__ Values upcast(const Pairs& pairs, DType type) {
  return core::bit_cast<Values>(std::array{upcast_pair(pairs[0], type), upcast_pair(pairs[1], type),
                                           upcast_pair(pairs[2], type), upcast_pair(pairs[3], type)});
}

// Elements of kBits, in any layout but atoms.
template <int kBits, Spread kSpread = Spread::rows>
class ElementReader {
  static constexpr int kSize = std::max(kBits / 8, 1);
  static constexpr int kCount = kBits == 4 ? kVectorElements / 2 : kVectorElements;

 public:
  using Loads = PerVector<CodeLoader<kCount, kSize>>;

  __device__ __forceinline__ ElementReader(const core::Matrix& matrix, const Walk& walk,
                                           const Position& origin = {})
      : matrix_(matrix),
        walk_(walk),
        own_(walk.offset(origin) + element_byte(matrix, 0, place(0).row, place(0).column)) {}

  template <bool kWhole = false>
  __device__ __forceinline__ Loads start(const Tile& tile) const {
    const PerVector<std::byte*> firsts = walk_.vectors(tile, own_);
    Loads loads;
    if (kWhole || (walk_.aligned && tile.cuts_no_vector(across()))) {
#pragma unroll
      for (int i = 0; i < kTileVectors; ++i) {
        if (kWhole || tile.has(place(i))) loads[i].start_aligned(firsts[i]);
      }
      return loads;
    }
    const bool inner = across() ? tile.index.row + place(0).row > 0 : tile.index.column + place(0).column > 0;
    const int64_t stride = across() || matrix_.packing != Packing::plain ? 1 : matrix_.elements.column_stride;
#pragma unroll
    for (int i = 0; i < kTileVectors; ++i) {
      const int left = tile.left(place(i), across());
      loads[i].start({firsts[i], stride * kSize, kBits == 4 ? (left + 1) / 2 : left}, inner);
    }
    return loads;
  }

  // Along K.
  __device__ __forceinline__ auto codes(const Loads& loads) const {
    auto vectors = each_vector([&](int i) { return loads[i].codes(); });
    if constexpr (kBits > 4) {
      if (across()) turn</*kFromAcross=*/true, kSize, kSpread>(vectors);
    }
    return vectors;
  }

  // Each branch holds all four vectors, or the compiler would compute every type's values and select among
  // them.
  __device__ __forceinline__ PerVector<Values> values(const Loads& loads) const {
    const auto vectors = codes(loads);
    const DType type = matrix_.elements.type;
    if constexpr (kBits == 32) {
      return core::bit_cast<PerVector<Values>>(vectors);
    } else if constexpr (kBits == 16) {
      if (type == DType::f16) return each_vector([&](int i) { return upcast(vectors[i].words, DType::f16); });
      return each_vector([&](int i) { return upcast(vectors[i].words, DType::bf16); });
    } else if constexpr (kBits == 8) {
      const auto bytes = [&](int i) { return core::bit_cast<uint2>(vectors[i].words); };
      PerVector<Pairs> pairs;
      switch (type) {
        case DType::i8: pairs = each_vector([&](int i) { return bytes_to_f16<DType::i8>(bytes(i)); }); break;
        case DType::e4m3:
          pairs = each_vector([&](int i) { return bytes_to_f16<DType::e4m3>(bytes(i)); });
          break;
        default: pairs = each_vector([&](int i) { return bytes_to_f16<DType::e5m2>(bytes(i)); });
      }
      return each_vector([&](int i) { return upcast(pairs[i], DType::f16); });
    } else {
      if (type == DType::i4)
        return each_vector([&](int i) { return nibbles<DType::i4>(vectors[i].words[0]); });
      return each_vector([&](int i) { return nibbles<DType::e2m1>(vectors[i].words[0]); });
    }
  }

 private:
  __device__ __forceinline__ bool across() const { return kBits > 4 && walk_.across; }
  __device__ __forceinline__ Place place(int vector) const { return Place::of<kSpread>(vector, across()); }

  template <DType kElement>
  __device__ __forceinline__ static Values nibbles(uint32_t word) {
    Values values;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 pair = upcast_pair(dequant_nibble_pair<kElement, DType::f16>(word, i), DType::f16);
      values[i] = pair.x;
      values[i + 4] = pair.y;
    }
    return values;
  }

  const core::Matrix& matrix_;
  const Walk& walk_;
  int64_t own_;
};

// A vector has a pair from each of the four lanes that share its row in a fragment.
template <Spread kSpread>
class AtomReader {
 public:
  using Loads = std::array<Pairs, kTileVectors / 2>;

  __device__ __forceinline__ AtomReader(const core::Matrix& matrix, const Walk& walk, const Position& origin)
      : type_(matrix.elements.type),
        walk_(walk),
        own_(walk.offset(origin) +
             (element_byte(matrix, 0, Place::of<kSpread>(0, false).row, Place::of<kSpread>(0, false).column) &
              ~3)) {}

  template <bool kWhole = false>
  __device__ __forceinline__ Loads start(const Tile& tile) const {
    const PerVector<std::byte*> firsts = walk_.vectors(tile, own_);
    Loads words{};
#pragma unroll
    for (int i = 0; i < kTileVectors; i += 2) {
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        if (kWhole || tile.has(Place::of<kSpread>(i, false)))
          words[i / 2][pair] =
              reinterpret_cast<const uint32_t*>(firsts[i])[core::AtomLayout::nibble(0, 2 * pair) / 8];
      }
    }
    return words;
  }

  __device__ __forceinline__ PerVector<Values> values(const Loads& words) const {
    const bool right = threadIdx.x % 2 != 0;  // of the fragment's 16 columns
    const auto decoded = [&](const auto& decode) {
      return each_vector(
          [&](int i) { return each_vector([&](int pair) { return decode(words[i / 2][pair], i % 2); }); });
    };
    PerVector<Pairs> pairs;
    if (type_ == DType::i4) {
      pairs = decoded([&](uint32_t word, int lower) {
        return dequant_nibble_pair<DType::i4, DType::bf16>(word >> (right ? 8 : 0), lower);
      });
    } else {
      pairs = decoded([&](uint32_t word, int lower) {
        const uint32_t placed =
            lower == 0 ? word << (right ? 6 : 0) : core::SpreadWord::placed_odd(word, right);
        return dequant_nibble_pair<DType::e2m1, DType::bf16, /*kInAtom=*/true>(placed, 0);
      });
    }
    return each_vector([&](int i) { return upcast(pairs[i], DType::bf16); });
  }

 private:
  DType type_;
  const Walk& walk_;
  int64_t own_;
};

// One value for each vector: its scale, its offset, or the scale of its row.
template <Spread kSpread>
class FactorReader {
 public:
  using Loads = PerVector<uint32_t>;

  // `index` is that of the thread's first.
  __device__ __forceinline__ FactorReader(DType type, const Walk& walk, int64_t index,
                                          const Position& origin = {})
      : type_(type), walk_(walk), own_(walk.offset(origin) + index * core::element_bytes(type)) {}

  template <bool kWhole = false>
  __device__ __forceinline__ Loads start(const Tile& tile) const {
    Loads bits{};
    if (type_ == DType::none) return bits;
    const PerVector<std::byte*> places = walk_.vectors(tile, own_);
    by_size(core::element_bytes(type_), [&]<class Bits>(Bits /*type*/) {
#pragma unroll
      for (int i = 0; i < kTileVectors; ++i) {
        if (kWhole || tile.has(Place::of<kSpread>(i, false)))
          bits[i] = *reinterpret_cast<const Bits*>(places[i]);
      }
    });
    return bits;
  }

  __device__ __forceinline__ PerVector<float> values(const Loads& bits, float absent) const {
    if (type_ == DType::none) return {absent, absent, absent, absent};
    if (type_ == DType::f32) return core::bit_cast<PerVector<float>>(bits);
    if (type_ == DType::bf16) return each_vector([&](int i) { return upcast_pair(bits[i], DType::bf16).x; });
    if (type_ == DType::e8m0) return each_vector([&](int i) { return core::decode_e8m0(bits[i]); });
    return each_vector([&](int i) {
      return upcast_pair(type_ == DType::f16 ? bits[i] : fp8_pair_to_f16<DType::e4m3>(bits[i], 0), DType::f16)
          .x;
    });
  }

 private:
  DType type_;
  const Walk& walk_;
  int64_t own_;
};

}  // namespace lowmm::cuda::conversion
