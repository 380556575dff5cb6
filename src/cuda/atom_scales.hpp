// How a kernel finds and reads the scales and offsets in an atom of 4-bit weights.
#pragma once

#include <cstdint>

#include "core/problem.hpp"

namespace lowmm::cuda {

// How to read FP32, BF16 or FP16 values without a branch.
struct FloatType {
  int bytes;
  uint32_t low;  // selectors of __byte_perm(), which make FP32 of a word's first and second value
  uint32_t high;
  bool is_f16;  // they do not apply

  static FloatType of(DType type) {
    if (type == DType::none || type == DType::f32) return {4, 0x3210, 0x3210, false};
    return {2, 0x1044, 0x3244, type == DType::f16};
  }
};

struct AtomScales {
  int scale_groups;
  int offsets_begin;
  FloatType scale_type;
  FloatType offset_type;

  static AtomScales of(const core::Matrix& w) {
    const core::AtomLayout layout = w.atom_layout();
    return {layout.scale_groups, layout.offsets_begin(), FloatType::of(w.scales.type),
            FloatType::of(w.offsets.type)};
  }
};

}  // namespace lowmm::cuda
