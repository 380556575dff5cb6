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

// Where in the tile a thread's vector starts. Along K, vectors 0 and 1 share an atom's words, as do 2 and 3.
struct Place {
  int row;
  int column;

  __device__ __forceinline__ static Place of(int vector, bool across) {
    const auto thread = static_cast<int>(threadIdx.x);
    if (across) return {thread % 8 * kVectorElements, thread / 8 + 32 * vector};
    return {thread / 128 * 32 + thread / kRowThreads % 8 + 8 * vector,
            thread % kRowThreads * kVectorElements};
  }
};

struct Tile {
  int64_t batch;
  int64_t row;
  int64_t column;
  int rows;  // up to the matrix's edge, but at most twice the tile's
  int columns;

  __device__ __forceinline__ bool has(const Place& place) const {
    return place.row < rows && place.column < columns;
  }

  // The elements from the start of a vector to the edge.
  __device__ __forceinline__ int left(const Place& place, bool across) const {
    return !has(place) ? 0 : across ? rows - place.row : columns - place.column;
  }
};

// What the index of an element, or of its scale, grows by from a thread's vector 0 to its vectors 1 and 2.
struct Steps {
  int64_t one;
  int64_t two;

  template <class IndexOf>
  static Steps of(const IndexOf& index, bool across) {
    const auto step = [&](int64_t vector) {
      return (across ? index(0, 32 * vector) : index(8 * vector, 0)) - index(0, 0);
    };
    return {step(1), step(2)};
  }

  __device__ __forceinline__ int64_t to(int vector) const { return vector % 2 * one + vector / 2 * two; }
};

// Turns vectors that lie across the rows into those along K, or back. The swizzle avoids bank conflicts.
template <bool kFromAcross, int kSize>
__device__ __forceinline__ void turn(Vectors<kSize>& vectors) {
  const auto at = [](const Place& place, int more_rows) {
    return reinterpret_cast<Unsigned<kSize>*>(shared_memory) + (place.row + more_rows) * kTileColumns +
           (place.column ^ (place.row & ~7));
  };
#pragma unroll
  for (int i = 0; i < kTileVectors; ++i) {
    if (!kFromAcross) vectors[i].store_aligned(at(Place::of(i, false), 0));
#pragma unroll
    for (int j = 0; kFromAcross && j < kVectorElements; ++j) *at(Place::of(i, true), j) = vectors[i].get(j);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kTileVectors; ++i) {
    vectors[i] = {};
    if (kFromAcross) vectors[i].load_aligned(at(Place::of(i, false), 0));
#pragma unroll
    for (int j = 0; !kFromAcross && j < kVectorElements; ++j) vectors[i].add(j, *at(Place::of(i, true), j));
  }
  __syncthreads();
}

}  // namespace lowmm::cuda::conversion
