// Activation functions, as data.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace lowmm {

struct Activation {
  enum Kind : uint8_t {
    none,
    silu,
    gelu,
    gelu_tanh,
    relu2,
    // The rest are gated: they make one output of a gate and an up value, as in silu(gate) x up.
    silu_mul,
    gelu_mul,
    gelu_tanh_mul,
    silu_mul_clamped,  // silu(g) x u, with g = min(gate, limit) and u = up cut to +-limit
    swiglu_oai         // gpt-oss's: g x sigmoid(alpha g) x (u + 1), with the same g and u
  };

  Kind kind = none;
  bool interleaved = false;  // gate and up rows alternate; otherwise all gate rows lead
  float limit = 7.0F;
  float alpha = 1.702F;

  static Activation parse(std::string_view name);  // throws, listing the known names
  std::string_view name() const;
  constexpr bool gated() const { return kind >= silu_mul; }
};

// In the order of Activation::Kind.
std::span<const std::string_view> activation_names();

}  // namespace lowmm
