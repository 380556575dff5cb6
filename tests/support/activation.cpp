#include "support/activation.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lowmm::test {
namespace {

bool clamps(const Activation& act) {
  return act.kind == Activation::silu_mul_clamped || act.kind == Activation::swiglu_oai;
}

}  // namespace

double function_of(const Activation& act, double x) {
  if (clamps(act)) x = std::min<double>(x, act.limit);
  switch (act.kind) {
    case Activation::none: return x;
    case Activation::gelu:
    case Activation::gelu_mul: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::gelu_tanh:
    case Activation::gelu_tanh_mul:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case Activation::relu2: return x > 0 ? x * x : 0;
    case Activation::swiglu_oai: return x / (1 + std::exp(-act.alpha * x));
    default: return x / (1 + std::exp(-x));
  }
}

double up_factor(const Activation& act, double up) {
  if (!act.gated()) return 1;
  if (!clamps(act)) return up;
  return std::clamp<double>(up, -act.limit, act.limit) + (act.kind == Activation::swiglu_oai ? 1 : 0);
}

}  // namespace lowmm::test
