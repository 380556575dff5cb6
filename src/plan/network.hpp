// A small neural network: two hidden layers of rectified units, and one output.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

namespace lowmm::planning {

template <size_t kInputs, size_t kOutputs>
struct Layer {
  using Outputs = std::array<float, kOutputs>;

  std::array<Outputs, kInputs> weights{};
  Outputs biases{};

  // Each sum is taken in one order, whatever the width of the host's vectors.
  Outputs operator()(const std::array<float, kInputs>& inputs) const {
    Outputs sums = biases;
    for (size_t in = 0; in < kInputs; ++in) {
      if (inputs[in] == 0) continue;
      for (size_t out = 0; out < kOutputs; ++out) sums[out] += inputs[in] * weights[in][out];
    }
    return sums;
  }
};

template <size_t kCount>
std::array<float, kCount> rectified(std::array<float, kCount> values) {
  for (float& value : values) value = std::max(value, 0.0F);
  return values;
}

struct Network {
  static constexpr size_t kInputs = 66;
  static constexpr size_t kFirst = 96;
  static constexpr size_t kSecond = 48;
  using Inputs = std::array<float, kInputs>;

  Layer<kInputs, kFirst> first;
  Layer<kFirst, kSecond> second;
  Layer<kSecond, 1> last;

  float operator()(const Inputs& inputs) const {
    return last(rectified(second(rectified(first(inputs)))))[0];
  }
};

}  // namespace lowmm::planning
