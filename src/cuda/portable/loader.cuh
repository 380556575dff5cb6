// Brings an operand's bytes and scales to shared memory. It reads nothing outside the operand.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/portable/side.hpp"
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

template <class Config>
class Loader {
  using PanelCursor = Cursor<Config::kDepth, Config::kThreads>;
  using Unit = typename PanelCursor::Unit;

 public:
  __device__ __forceinline__ Loader(const Side& side, const Rows& rows)
      : side_(side), rows_(rows), cursor_(side, rows, thread()) {}

  __device__ __forceinline__ void load_panel(int64_t column, std::byte* stage) const {
    const Unit unit = cursor_.unit(column);
    std::byte* target = stage + cursor_.offset();
    if (side_.access == Access::vectors) {
      copy<16>(unit, target);
    } else if (side_.access == Access::words) {
      copy<4>(unit, target);
    } else if (side_.panel.element_shift == 0) {
      gather<uint8_t>(unit, target);
    } else {
      gather<uint16_t>(unit, target);
    }
  }

  // For each row, the scale that covers `column`.
  __device__ __forceinline__ void load_scales(int64_t column, std::byte* stage) const {
    static_assert(Config::kThreads >= Config::kTokens && Config::kThreads >= Config::kWeights);
    if (!side_.scales.present() || thread() >= rows_.count) return;
    ptx::copy_async<sizeof(float)>(reinterpret_cast<float*>(stage + side_.panel.scales) + thread(),
                                   side_.scale(rows_.batch, rows_.first + thread(), column), sizeof(float));
  }

 private:
  __device__ __forceinline__ static int thread() { return static_cast<int>(threadIdx.x); }

  template <int kBytes>
  __device__ __forceinline__ void copy(Unit unit, std::byte* target) const {
#pragma unroll 1
    for (int left = cursor_.units(); left > 0; --left) {
      ptx::copy_async<kBytes>(target, unit.source, unit.valid_bytes);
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
        words[i] = gather_word<Element>(unit.source, side_.column_stride, i < left ? unit.valid_bytes : 0);
      }
#pragma unroll
      for (int i = 0; i < kWords; ++i, target += cursor_.offset_step()) {
        if (i < left) *reinterpret_cast<uint32_t*>(target) = words[i];
      }
    }
  }

  const Side& side_;
  Rows rows_;
  PanelCursor cursor_;
};

}  // namespace lowmm::cuda::portable
