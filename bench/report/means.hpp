#pragma once

#include <cmath>
#include <optional>

namespace lowmm::bench {

struct GeometricMean {
  double log_sum = 0;
  int count = 0;

  void add(std::optional<double> value) {
    if (!value) return;
    log_sum += std::log(*value);
    ++count;
  }
  std::optional<double> value() const {
    return count == 0 ? std::nullopt : std::optional(std::exp(log_sum / count));
  }
};

}  // namespace lowmm::bench
