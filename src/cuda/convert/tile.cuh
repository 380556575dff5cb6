// A CTA's tile of 64 rows by 128 columns, of which a thread holds four vectors of eight elements. They lie
// along K, or where memory is MN-major, across the rows. Shared memory turns one into the other.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/convert/codes.cuh"
#include "cuda/extent.hpp"
#include "cuda/shared_memory.cuh"

namespace lowmm::cuda::conversion {

inline constexpr int kTileRows = 64;
inline constexpr int kTileColumns = 128;
inline constexpr int kTileThreads = 256;
inline constexpr int kTileVectors = 4;
inline constexpr int kRowThreads = kTileColumns / kVectorElements;

template <class T>
using PerVector = std::array<T, kTileVectors>;

template <int kSize>
using Vectors = PerVector<Codes<kVectorElements, kSize>>;

// How a warp's vectors along K lie: as two whole rows of the tile, or as mma.sync's fragments of 32 x 32.
enum class Spread : uint8_t { rows, fragments };

// Where in the tile a thread's vector starts. Along K, vectors 0 and 1 share an atom's words, as do 2 and 3.
struct Place {
  int row;
  int column;

  template <Spread kSpread = Spread::rows>
  __device__ __forceinline__ static Place of(int vector, bool across) {
    const auto thread = static_cast<int>(threadIdx.x);
    if (across) return {thread % 8 * kVectorElements, thread / 8 + 32 * vector};
    if (kSpread == Spread::fragments) {
      return {thread / 128 * 32 + thread % 32 / 4 + 8 * vector,
              (thread / 32 % 4 * 4 + thread % 4) * kVectorElements};
    }
    return {thread / 128 * 32 + thread / kRowThreads % 8 + 8 * vector,
            thread % kRowThreads * kVectorElements};
  }
};

struct Tile {
  Position index;  // its row and column count tiles
  int rows;        // up to the matrix's edge, but at most twice the tile's
  int columns;

  __device__ __forceinline__ static Tile at(const Position& index, int64_t rows, int64_t columns) {
    return {index, cut(2 * kTileRows, rows - index.row * kTileRows),
            cut(2 * kTileColumns, columns - index.column * kTileColumns)};
  }

  __device__ __forceinline__ bool has(const Place& place) const {
    return place.row < rows && place.column < columns;
  }

  // The elements from the start of a vector to the edge.
  __device__ __forceinline__ int left(const Place& place, bool across) const {
    return !has(place) ? 0 : across ? rows - place.row : columns - place.column;
  }

  __device__ __forceinline__ bool cuts_no_vector(bool across) const {
    return (across ? rows : columns) % kVectorElements == 0;
  }
};

// Where a matrix's elements, or its scales, lie. In every layout that is a sum of what the tile, the thread
// and the vector add. Strides count bytes.
struct Walk {
  std::byte* data = nullptr;
  int64_t batch = 0;
  int64_t row = 0;
  int64_t column = 0;
  int64_t one = 0;  // from a thread's vector 0 to its vector 1
  int64_t two = 0;
  int row_shift = 0;  // 1 where two tiles share a block of scales
  bool across = false;
  bool aligned = false;  // each vector moves as one

  template <class ByteOf>
  static Walk of(const void* data, const ByteOf& byte_of, bool across = false, int row_shift = 0) {
    const auto step = [&](int64_t batch, int64_t row, int64_t column) {
      return byte_of(batch, row, column) - byte_of(0, 0, 0);
    };
    return {.data = static_cast<std::byte*>(const_cast<void*>(data)),
            .batch = step(1, 0, 0),
            .row = step(0, kTileRows << row_shift, 0),
            .column = step(0, 0, kTileColumns),
            .one = across ? step(0, 0, 32) : step(0, 8, 0),
            .two = across ? step(0, 0, 64) : step(0, 16, 0),
            .row_shift = row_shift,
            .across = across};
  }

  __device__ __forceinline__ int64_t offset(const Position& tile) const {
    return tile.batch * batch + (tile.row >> row_shift) * row + tile.column * column;
  }

  // `own` is the byte of the thread's vector 0 in the tile from which the others are counted.
  __device__ __forceinline__ PerVector<std::byte*> vectors(const Tile& tile, int64_t own) const {
    std::byte* first = data + own + offset(tile.index);
    return {first, first + one, first + two, first + two + one};
  }
};

// Turns vectors that lie across the rows into those along K, or back. The swizzle avoids bank conflicts.
template <bool kFromAcross, int kSize, Spread kSpread = Spread::rows>
__device__ __forceinline__ void turn(Vectors<kSize>& vectors) {
  const auto at = [](const Place& place, int more_rows) {
    return reinterpret_cast<Unsigned<kSize>*>(shared_memory) + (place.row + more_rows) * kTileColumns +
           (place.column ^ (place.row & ~7));
  };
#pragma unroll
  for (int i = 0; i < kTileVectors; ++i) {
    if (!kFromAcross) vectors[i].store_aligned(at(Place::of<kSpread>(i, false), 0));
#pragma unroll
    for (int j = 0; kFromAcross && j < kVectorElements; ++j) *at(Place::of(i, true), j) = vectors[i].get(j);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kTileVectors; ++i) {
    vectors[i] = {};
    if (kFromAcross) vectors[i].load_aligned(at(Place::of<kSpread>(i, false), 0));
#pragma unroll
    for (int j = 0; !kFromAcross && j < kVectorElements; ++j) vectors[i].add(j, *at(Place::of(i, true), j));
  }
  __syncthreads();
}

}  // namespace lowmm::cuda::conversion
