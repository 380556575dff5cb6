// What code shared between host and device needs.
#pragma once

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

}  // namespace lowmm
