#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/atom_scales.hpp"

namespace lowmm::cuda {

// A matrix of FP32, BF16 or FP16 values, with strides in bytes. Null if it is absent.
struct Floats {
  const std::byte* data;
  int64_t row_stride;
  int64_t column_stride;
  FloatType type;

  template <class Void>
  static Floats of(const core::BasicArray<Void>& array) {
    const FloatType type = FloatType::of(array.type);
    return {static_cast<const std::byte*>(array.present() ? array.data : nullptr),
            type.bytes * array.row_stride, type.bytes * array.column_stride, type};
  }

  LOWMM_HD bool present() const { return data != nullptr; }
};

}  // namespace lowmm::cuda
