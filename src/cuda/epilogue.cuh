#pragma once

#include <cstdint>

#include "core/codec.hpp"
#include "core/problem.hpp"

namespace lowmm::cuda {

// Adds the bias and the old value to a scaled sum, narrows it once and stores it.
__device__ __forceinline__ void finish(const core::Output& out, int64_t batch, int64_t row, int64_t column,
                                       float sum) {
  if (out.bias.present()) sum += core::load(out.bias.data, out.bias.type, out.bias.index(batch, 0, column));
  const int64_t index = out.values.index(batch, row, column);
  if (out.accumulate) sum += core::load(out.values.data, out.values.type, index);
  core::store(out.values.data, out.values.type, index, sum);
}

}  // namespace lowmm::cuda
