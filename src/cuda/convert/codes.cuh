// A run of elements in registers, from and to any address and stride. It moves whole where it can.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/codec.hpp"

namespace lowmm::cuda::conversion {

template <int kBytes>
using Unsigned =
    std::conditional_t<kBytes == 1, uint8_t,
                       std::conditional_t<kBytes == 2, uint16_t,
                                          std::conditional_t<kBytes == 4, uint32_t,
                                                             std::conditional_t<kBytes == 8, uint2, uint4>>>>;

// Where a run lies.
template <class Byte>
struct Run {
  Byte* first;
  int64_t stride;  // bytes from one element to the next
  int count;       // of the elements that exist, which may be more than the run has, or below 0
};

// kCount elements of kSize bytes each.
template <int kCount, int kSize>
struct Codes {
  static constexpr int kWords = kCount * kSize / 4;
  using Element = Unsigned<kSize>;
  using Piece = Unsigned<std::min(4 * kWords, 16)>;
  using Pieces = std::array<Piece, 4 * kWords / sizeof(Piece)>;

  std::array<uint32_t, kWords> words{};

  __device__ __forceinline__ Element get(int i) const {
    return static_cast<Element>(words[i * kSize / 4] >> i * kSize % 4 * 8);
  }
  __device__ __forceinline__ void add(int i, Element element) {
    words[i * kSize / 4] |= uint32_t{element} << i * kSize % 4 * 8;
  }

  __device__ __forceinline__ void load_aligned(const void* from) {
    Pieces pieces;
#pragma unroll
    for (size_t i = 0; i < pieces.size(); ++i) pieces[i] = static_cast<const Piece*>(from)[i];
    words = core::bit_cast<decltype(words)>(pieces);
  }
  __device__ __forceinline__ void store_aligned(void* to) const {
    const auto pieces = core::bit_cast<Pieces>(words);
#pragma unroll
    for (size_t i = 0; i < pieces.size(); ++i) static_cast<Piece*>(to)[i] = pieces[i];
  }

  template <class Byte>
  __device__ __forceinline__ static bool is_whole(const Run<Byte>& run, size_t alignment = sizeof(Piece)) {
    return run.count >= kCount && run.stride == kSize &&
           reinterpret_cast<uintptr_t>(run.first) % alignment == 0;
  }

  __device__ __forceinline__ void store(Run<std::byte> run) const {
    if (is_whole(run)) return store_aligned(run.first);
#pragma unroll
    for (int i = 0; i < kCount; ++i, run.first += run.stride) {
      if (i < run.count) *reinterpret_cast<Element*>(run.first) = get(i);
    }
  }
};

// Starts a load, and leaves the work on its words to codes(), so that a thread can have several in flight.
// Elements that do not exist are zeros.
template <int kCount, int kSize>
class CodeLoader {
  using Result = Codes<kCount, kSize>;

 public:
  // A misaligned run takes the words around it, so `inner` promises that other elements come before it.
  __device__ __forceinline__ void start(Run<const std::byte> run, bool inner) {
    const auto odd = static_cast<int>(reinterpret_cast<uintptr_t>(run.first) % 4);
    if (Result::is_whole(run)) {
      codes_.load_aligned(run.first);
    } else if (Result::is_whole(run, 1) && (odd == 0 || (inner && run.count >= kCount + 4))) {
      const auto* words = reinterpret_cast<const uint32_t*>(run.first - odd);
#pragma unroll
      for (int i = 0; i < Result::kWords; ++i) codes_.words[i] = words[i];
      if (kSize < 4 && odd != 0) last_ = words[Result::kWords];
      selector_ += 0x1111 * odd;
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i, run.first += run.stride) {
        if (i < run.count) codes_.add(i, *reinterpret_cast<const typename Result::Element*>(run.first));
      }
    }
  }

  __device__ __forceinline__ void start_aligned(const std::byte* first) { codes_.load_aligned(first); }

  __device__ __forceinline__ Result codes() const {
    Result result = codes_;
#pragma unroll
    for (int i = 0; kSize < 4 && i < Result::kWords; ++i)
      result.words[i] =
          __byte_perm(codes_.words[i], i + 1 < Result::kWords ? codes_.words[i + 1] : last_, selector_);
    return result;
  }

 private:
  Result codes_;
  uint32_t last_ = 0;
  uint32_t selector_ = 0x3210;
};

// The bits of a value of 1, 2 or 4 bytes.
template <class Visit>
__device__ __forceinline__ void by_size(int bytes, const Visit& visit) {
  bytes == 4 ? visit(uint32_t{}) : bytes == 2 ? visit(uint16_t{}) : visit(uint8_t{});
}

}  // namespace lowmm::cuda::conversion
