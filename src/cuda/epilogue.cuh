#pragma once

#include <cstdint>

#include "core/codec.hpp"
#include "core/problem.hpp"

namespace lowmm::cuda {

// An output or a bias has one of three types. core::load() and core::store() would branch among all.
__device__ __forceinline__ float load_float(const void* data, DType type, int64_t index) {
  if (type == DType::f32) return static_cast<const float*>(data)[index];
  const uint16_t code = static_cast<const uint16_t*>(data)[index];
  return type == DType::f16 ? core::decode_f16(code) : core::decode_bf16(code);
}

__device__ __forceinline__ void store_float(void* data, DType type, int64_t index, float value) {
  if (type == DType::f32) {
    static_cast<float*>(data)[index] = value;
  } else {
    static_cast<uint16_t*>(data)[index] =
        type == DType::f16 ? core::encode_f16(value) : core::encode_bf16(value);
  }
}

// An absent bias is -0, since adding that changes no value.
__device__ __forceinline__ float bias_at(const core::Output& out, int64_t batch, int64_t column) {
  return out.bias.present() ? load_float(out.bias.data, out.bias.type, out.bias.index(batch, 0, column))
                            : -0.0F;
}

// Adds any addend to a scaled accumulator that has its bias, narrows it once and stores it.
__device__ __forceinline__ void finish(const core::Output& out, int64_t index, float sum) {
  if (out.accumulate) sum += load_float(out.addend().data, out.values.type, index);
  store_float(out.values.data, out.values.type, index, sum);
}

__device__ __forceinline__ void finish(const core::Output& out, int64_t batch, int64_t row, int64_t column,
                                       float sum) {
  finish(out, out.values.index(batch, row, column), sum + bias_at(out, batch, column));
}

}  // namespace lowmm::cuda
