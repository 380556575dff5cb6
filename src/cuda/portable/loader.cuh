// Brings an operand's bytes and scales to shared memory. It reads nothing outside the operand.
#pragma once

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
    if (i * kSize < valid_bytes)
      word |= uint32_t{*reinterpret_cast<const Element*>(source + i * stride)} << 8 * kSize * i;
  }
  return word;
}

template <class Config>
class Loader {
 public:
  __device__ __forceinline__ static void load_panel(const Side& side, const Window& window,
                                                    std::byte* stage) {
    if (side.access == Access::vectors) {
      copy<16>(side, window, stage);
    } else if (side.access == Access::words) {
      copy<4>(side, window, stage);
    } else if (side.panel.element_shift == 0) {
      gather<uint8_t>(side, window, stage);
    } else {
      gather<uint16_t>(side, window, stage);
    }
  }

  // For each row, the scale that covers the window.
  __device__ __forceinline__ static void load_scales(const Side& side, const Window& window,
                                                     std::byte* stage) {
    static_assert(Config::kThreads >= Config::kTokens && Config::kThreads >= Config::kWeights);
    if (!side.scales.present() || thread() >= window.rows) return;
    ptx::copy_async<sizeof(float)>(reinterpret_cast<float*>(stage + side.panel.scales) + thread(),
                                   side.scale(window.batch, window.row + thread(), window.column),
                                   sizeof(float));
  }

 private:
  __device__ __forceinline__ static int thread() { return static_cast<int>(threadIdx.x); }

  template <int kUnit>
  __device__ __forceinline__ static void copy(const Side& side, const Window& window, std::byte* stage) {
    side.for_each_unit<kUnit, Config::kDepth, Config::kThreads>(
        window, thread(), [&](int offset, const std::byte* source, int valid) {
          ptx::copy_async<kUnit>(stage + offset, source, valid);
        });
  }

  template <class Element>
  __device__ __forceinline__ static void gather(const Side& side, const Window& window, std::byte* stage) {
    side.for_each_unit<4, Config::kDepth, Config::kThreads>(
        window, thread(), [&](int offset, const std::byte* source, int valid) {
          *reinterpret_cast<uint32_t*>(stage + offset) =
              gather_word<Element>(source, side.column_stride, valid);
        });
  }
};

}  // namespace lowmm::cuda::portable
