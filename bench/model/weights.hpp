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
  bool is_head_or_router = false;

  DType value_type() const { return format.scaled ? DType::f32 : format.element; }
  std::vector<std::byte> read() const;  // dense [N, K] of value_type(), with any scales applied
  std::vector<std::byte> stored_rows(int64_t first, int64_t count) const;  // dense, and without scales
};

// The name of a tensor that shows the model to be quantized, if there is one.
std::optional<std::string> first_quantized(const Checkpoint& checkpoint);

// Throws BadInput for weights that are quantized in a form that cannot be read.
std::vector<ModelWeight> all_weights(const Checkpoint& checkpoint);

// The first of each distinct shape. Also throws for a model that has none.
std::vector<ModelWeight> distinct_weights(const Checkpoint& checkpoint);

}  // namespace lowmm::bench
