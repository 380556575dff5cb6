// The table of activation functions.
#include "lowmm/activation.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/activation_rule.hpp"
#include "lowmm/error.hpp"

namespace lowmm {
namespace {

constexpr auto kNames =
    std::to_array<std::string_view>({"none", "silu", "gelu", "gelu_tanh", "relu2", "silu_mul", "gelu_mul",
                                     "gelu_tanh_mul", "silu_mul_clamped", "swiglu_oai"});
static_assert(kNames.size() == Activation::swiglu_oai + 1);

[[noreturn]] void refuse(const std::string& kind) {
  throw Error(Error::value, "act",
              fmt::format("is {}, but must be one of {}", kind, fmt::join(kNames, ", ")));
}

float checked_limit(float limit) {
  if (limit > 0) return limit;
  throw Error(Error::value, "limit", fmt::format("is {}, but must be positive", limit));
}

float checked_alpha(float alpha) {
  if (std::isfinite(alpha)) return alpha;
  throw Error(Error::value, "alpha", fmt::format("is {}, but must be finite", alpha));
}

}  // namespace

std::span<const std::string_view> activation_names() { return kNames; }

Activation Activation::parse(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) refuse(fmt::format("'{}'", name));
  return {static_cast<Kind>(found - kNames.begin())};
}

std::string_view Activation::name() const {
  if (kind >= kNames.size()) refuse(std::to_string(kind));
  return kNames.at(kind);
}

core::ActivationRule core::ActivationRule::of(const Activation& activation) {
  const std::string_view name = activation.name();
  if (activation.interleaved && !activation.gated())
    throw Error(Error::value, "interleaved", fmt::format("is set, but the activation {} has no gate", name));
  ActivationRule rule{
      .function = sigmoid, .gated = activation.gated(), .interleaved = activation.interleaved};
  switch (activation.kind) {
    case Activation::none: rule.function = identity; break;
    case Activation::silu:
    case Activation::silu_mul: break;
    case Activation::gelu:
    case Activation::gelu_mul: rule.function = gelu; break;
    case Activation::gelu_tanh:
    case Activation::gelu_tanh_mul:
      // (1 + tanh(y)) / 2 is sigmoid(2 y).
      rule.alpha = 2 * 0.79788456F;
      rule.cubic = rule.alpha * 0.044715F;
      break;
    case Activation::relu2: rule.function = relu2; break;
    case Activation::swiglu_oai:
      rule.alpha = checked_alpha(activation.alpha);
      rule.shift = 1.0F;
      [[fallthrough]];
    case Activation::silu_mul_clamped: rule.limit = checked_limit(activation.limit); break;
  }
  return rule;
}

}  // namespace lowmm
