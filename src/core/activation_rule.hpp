// The arithmetic of every activation function, for all kernels.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/portability.hpp"
#include "lowmm/activation.hpp"

namespace lowmm::core {

struct ActivationRule {
  enum Function : uint8_t {
    identity,
    sigmoid,  // x sigmoid(alpha x + cubic x^3), which covers SiLU and GELU's tanh form
    gelu,
    relu2
  };

  Function function = identity;
  bool gated = false;
  bool interleaved = false;
  float alpha = 1.0F;
  float cubic = 0.0F;
  float limit = INFINITY;
  float shift = -0.0F;  // of the up value

  // Throws for a kind or a setting that is not valid.
  static ActivationRule of(const Activation& activation);

  LOWMM_HD bool present() const { return function != identity; }

  LOWMM_HD bool is_silu() const {
    return function == sigmoid && alpha == 1 && limit == INFINITY && shift == 0;
  }

  // Comparisons keep a NaN, which fminf() would not.
  template <Function kFunction>
  LOWMM_HD float apply(float x) const {
    if constexpr (kFunction == sigmoid) {
      const float exponent = -x * (cubic == 0 ? alpha : fmaf(cubic, x * x, alpha));
#ifdef __CUDA_ARCH__
      return __fdividef(x, 1.0F + __expf(exponent));
#else
      return x / (1.0F + std::exp(exponent));
#endif
    }
    if constexpr (kFunction == gelu) return 0.5F * x * (1.0F + erff(x * 0.70710678F));
    if constexpr (kFunction == relu2) return x < 0 ? 0.0F : x * x;
    return x;
  }

  template <Function kFunction>
  LOWMM_HD float apply(float gate, float up) const {
    gate = gate > limit ? limit : gate;
    up = up > limit ? limit : up < -limit ? -limit : up;
    return apply<kFunction>(gate) * (up + shift);
  }

  // `up` counts only if the rule is gated.
  LOWMM_HD float operator()(float x, float up) const {
    if (gated) return function == sigmoid ? apply<sigmoid>(x, up) : apply<gelu>(x, up);
    if (function == identity) return x;
    return function == sigmoid ? apply<sigmoid>(x) : function == gelu ? apply<gelu>(x) : apply<relu2>(x);
  }

  // The GEMM's columns that make one of `outputs` columns. Without a gate, the first is the only one.
  template <class Index>
  LOWMM_HD Index gate_column(Index column) const {
    return interleaved ? 2 * column : column;
  }
  template <class Index>
  LOWMM_HD Index up_column(Index column, Index outputs) const {
    return interleaved ? 2 * column + 1 : column + (gated ? outputs : 0);
  }
};

}  // namespace lowmm::core
