// What a framework's own kernels do between GEMMs: out = residual + act(x).
#pragma once

#include <cstdint>

#include "core/activation_rule.hpp"
#include "core/codec.hpp"

namespace lowmm::bench {

struct Elementwise {
  DType type;  // of all three matrices
  int64_t rows;
  int64_t columns;  // of `out` and `residual`, which are dense
  const void* x;
  int64_t x_pitch;
  void* out;
  const void* residual = nullptr;
  core::ActivationRule act{};

  // `element` is `type`, which a kernel passes as a constant.
  LOWMM_HD float value(DType element, int64_t row, int64_t column) const {
    const float gate = core::load(x, element, row * x_pitch + column);
    const float up = core::load(x, element, row * x_pitch + act.up_column(column, columns));
    return act(gate, up) +
           (residual == nullptr ? 0.0F : core::load(residual, element, row * columns + column));
  }
};

}  // namespace lowmm::bench
