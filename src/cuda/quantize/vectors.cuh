// Eight consecutive source elements in registers. Each type here loads them, finds their largest magnitude
// and upcasts them. A vector that is not loaded holds zeros, which change no maximum.
#pragma once

#include <array>
#include <cstdint>

#include "core/problem.hpp"
#include "core/scale_rule.hpp"
#include "cuda/pair_codec.cuh"
#include "cuda/ptx/global_load.cuh"
#include "cuda/quantize/tiling.hpp"

namespace lowmm::cuda::quantizer {

template <bool kLastUse>
__device__ __forceinline__ uint4 load_16_bytes(const void* address) {
  const auto* words = static_cast<const uint4*>(address);
  return kLastUse ? ptx::load_last_use(words) : *words;
}

// BF16 or FP16, kept as loaded so that twice as many fit.
struct HalfVector {
  static constexpr bool kAligned = true;
  Pairs pairs{};

  template <bool kLastUse>
  __device__ __forceinline__ void load(const core::Array& source, int64_t index, int /*count*/) {
    const uint4 words = load_16_bytes<kLastUse>(static_cast<const uint16_t*>(source.data) + index);
    pairs = {words.x, words.y, words.z, words.w};
  }

  // Two maxima side by side, of the codes: they order as the magnitudes do.
  __device__ __forceinline__ uint32_t reduce_max(uint32_t so_far) const {
#pragma unroll
    for (const uint32_t pair : pairs) so_far = __vmaxu2(so_far, pair & 0x7FFF7FFFU);
    return so_far;
  }

  __device__ __forceinline__ static uint32_t amax_bits(uint32_t running_max, DType type) {
    return core::magnitude_bits(upcast_pair(max(running_max & 0xFFFFU, running_max >> 16), type).x);
  }

  __device__ __forceinline__ Values values(DType type) const {
    return type == DType::f16 ? upcast<DType::f16>() : upcast<DType::bf16>();
  }

 private:
  template <DType kType>
  __device__ __forceinline__ Values upcast() const {
    Values wide;
#pragma unroll
    for (size_t i = 0; i < pairs.size(); ++i) {
      const float2 pair = upcast_pair(pairs[i], kType);
      wide[2 * i] = pair.x;
      wide[2 * i + 1] = pair.y;
    }
    return wide;
  }
};

struct FloatVector {
  static constexpr bool kAligned = true;
  Values wide{};

  template <bool kLastUse>
  __device__ __forceinline__ void load(const core::Array& source, int64_t index, int /*count*/) {
    // Each load takes half of a sector, so the first must leave it in the cache for the second.
    const float* first = static_cast<const float*>(source.data) + index;
    const std::array halves{load_16_bytes<false>(first), load_16_bytes<kLastUse>(first + 4)};
    wide = core::bit_cast<Values>(halves);
  }

  __device__ __forceinline__ uint32_t reduce_max(uint32_t so_far) const {
#pragma unroll
    for (const float value : wide) so_far = max(so_far, core::magnitude_bits(value));
    return so_far;
  }

  __device__ __forceinline__ static uint32_t amax_bits(uint32_t running_max, DType /*type*/) {
    return running_max;
  }
  __device__ __forceinline__ Values values(DType /*type*/) const { return wide; }
};

// Any type, stride and alignment, and rows that end inside a vector.
struct GatheredVector : FloatVector {
  static constexpr bool kAligned = false;

  template <bool kLastUse>
  __device__ __forceinline__ void load(const core::Array& source, int64_t index, int count) {
    if (source.type == DType::f32) {
      gather<DType::f32>(source, index, count);
    } else if (source.type == DType::f16) {
      gather<DType::f16>(source, index, count);
    } else {
      gather<DType::bf16>(source, index, count);
    }
  }

 private:
  template <DType kType>
  __device__ __forceinline__ void gather(const core::Array& source, int64_t index, int count) {
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) {
      if (i < count) wide[i] = core::load(source.data, kType, index + i * source.column_stride);
    }
  }
};

}  // namespace lowmm::cuda::quantizer
