// Seeded normal values by index, so that any thread of either device can draw any of them.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/codec.hpp"

namespace lowmm::bench {

// The output function of SplitMix64.
LOWMM_HD uint64_t random_bits(uint64_t seed, uint64_t index) {
  uint64_t bits = (seed << 48 | seed >> 16) + (index + 1) * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL;
  return bits ^ bits >> 31;
}

// Writes values 2 * pair and 2 * pair + 1 of `count`, by the Box-Muller transform.
LOWMM_HD void store_normal_pair(void* values, DType type, int64_t count, int64_t pair, uint64_t seed,
                                float deviation) {
  const uint64_t bits = random_bits(seed, static_cast<uint64_t>(pair));
  const float uniform = (static_cast<float>(static_cast<int32_t>(bits >> 41)) + 0.5F) * 0x1p-23F;
  const float angle = (static_cast<float>(static_cast<int32_t>(bits & 0x7FFFFFU)) + 0.5F) * 0x1p-23F;
  const float radius = deviation * sqrtf(-2.0F * logf(uniform));
  constexpr float kTurn = 6.2831853F;
  core::store(values, type, 2 * pair, radius * cosf(kTurn * angle));
  if (2 * pair + 1 < count) core::store(values, type, 2 * pair + 1, radius * sinf(kTurn * angle));
}

}  // namespace lowmm::bench
