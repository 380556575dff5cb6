// The epilogue of rows that may go elsewhere, or nowhere.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "core/groups.hpp"
#include "cuda/epilogue.cuh"

namespace lowmm::cuda {

// The value is narrowed, and then so is its sum with what the output holds.
__device__ __forceinline__ void add_atomically(const core::MutableArray& out, int64_t index, float value) {
  if (out.type == DType::f32) {
    atomicAdd(static_cast<float*>(out.data) + index, value);
  } else if (out.type == DType::f16) {
    atomicAdd(static_cast<__half*>(out.data) + index, __float2half_rn(value));
  } else {
    atomicAdd(static_cast<__nv_bfloat16*>(out.data) + index, __float2bfloat16_rn(value));
  }
}

// As finish(), for a row of a group's span. The sum has its bias.
__device__ __forceinline__ void finish_redirected(const core::Output& out, const core::GroupRule& rule,
                                                  int group, int64_t row, int64_t column, float sum) {
  const int64_t destination = rule.destination(group, row);
  if (destination < 0) return;
  const int64_t index = out.values.index(group, destination, column);
  if (rule.scatter.present()) {
    add_atomically(out.values, index, sum);
  } else {
    finish(out, index, sum);
  }
}

}  // namespace lowmm::cuda
