// The matrices that a model multiplies by.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lowmm/format.hpp"
#include "model/safetensors.hpp"

namespace lowmm::bench {

struct ModelWeight {
  std::string name;
  int64_t n = 0;
  int64_t k = 0;
  StoredTensor elements;
  bool transposed = false;  // stored as [K, N]
  Format format{};
  std::optional<StoredTensor> scales{};

  DType value_type() const { return format.scaled ? DType::f32 : format.element; }
  std::vector<std::byte> read() const;  // dense [N, K] of value_type(), with any scales applied
};

// The first weight of each distinct shape. Throws BadInput for a model that has none, or whose weights are
// quantized in a form that cannot be read.
std::vector<ModelWeight> distinct_weights(const Checkpoint& checkpoint);

}  // namespace lowmm::bench
