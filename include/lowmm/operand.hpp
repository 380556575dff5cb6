#pragma once

#include <cstdint>
#include <type_traits>

#include "lowmm/format.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

// How an operand's bytes are ordered. Values other than `plain` come from pack() and are opaque.
enum class Packing : uint8_t { plain };

// A matrix [rows, K] or a batch [B, rows, K] in some format. The shape is always the logical one.
template <class Void>
struct BasicOperand {
  BasicView<Void> data{};
  Format format{};           // may be left out for unscaled data
  BasicView<Void> scales{};  // of format.scale_shape(); broadcast if they have no batch dimension
  Packing packing = Packing::plain;
  bool constant = false;           // only lowmm's kernels may still be writing it, so loads may start early
  BasicView<Void> offsets{};       // shaped as the scales; of their type, or FP32
  BasicView<Void> global_scale{};  // FP32: one value, or [B]
  Format activations{};            // of packed weights: the format that pack() was given

  // NOLINTNEXTLINE(google-explicit-constructor): as a pointer converts to a pointer to const
  template <class Const,
            class = std::enable_if_t<std::is_same_v<Const, const void> && !std::is_const_v<Void>>>
  operator BasicOperand<Const>() const {
    return {data, format, scales, packing, constant, offsets, global_scale, activations};
  }
};
using Operand = BasicOperand<const void>;
using MutableOperand = BasicOperand<void>;

}  // namespace lowmm
