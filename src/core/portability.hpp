// What code shared between host and device needs.
#pragma once

#include <bit>
#include <cstdint>

#ifdef __CUDACC__
#define LOWMM_HD __host__ __device__ __forceinline__
#else
#define LOWMM_HD inline
#endif

namespace lowmm {

template <class T, class U>
LOWMM_HD constexpr T ceil_div(T value, U divisor) {
  return (value + static_cast<T>(divisor) - 1) / static_cast<T>(divisor);
}

template <class T, class U>
LOWMM_HD constexpr T round_up(T value, U multiple) {
  return ceil_div(value, multiple) * static_cast<T>(multiple);
}

// `value` is positive and below 2^31.
LOWMM_HD constexpr int trailing_zeros(int64_t value) {
#ifdef __CUDA_ARCH__
  if (!__builtin_is_constant_evaluated()) return __ffs(static_cast<int>(value)) - 1;
#endif
  return std::countr_zero(static_cast<uint32_t>(value));
}

// The blocks along an axis of any length. A block size of 0 spans the axis, even an empty one.
LOWMM_HD constexpr int64_t block_count(int64_t length, int64_t block) {
  if (block <= 0) return 1;
  return length / block + (length % block > 0 ? 1 : 0);
}

}  // namespace lowmm
