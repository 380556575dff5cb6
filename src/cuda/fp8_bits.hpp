#pragma once

#include <cstdint>

#include "core/portability.hpp"

namespace lowmm::cuda {

// Two E4M3 codes, each in the high byte of a half, as FP16 values 256 times too small.
LOWMM_HD uint32_t e4m3_pair_over_256(uint32_t high_bytes) {
  const uint32_t magnitudes = (high_bytes & 0x7F007F00U) >> 1;
  // Only NaN, which is all ones, carries into the top bit of the exponent, and so stays NaN.
  const uint32_t nan = (magnitudes + 0x00800080U) & 0x40004000U;
  return (high_bytes & 0x80008000U) | magnitudes | nan;
}

}  // namespace lowmm::cuda
