// A transformer's layer as the calls of linear() and moe() that it makes, in their order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "cases/moe_shape.hpp"
#include "lowmm/activation.hpp"

namespace lowmm::bench {

// `input` and `residual` number a layer's values: 0 is its input, and i + 1 the output of its projection i.
struct Projection {
  std::string name;
  std::vector<int64_t> parts;  // the rows of each matrix that it joins, such as those of Q, K and V
  int64_t k = 0;
  size_t input = 0;  // of which it reads the first k columns
  bool norm = false;
  bool follows_attention = false;
  Activation act{};
  std::optional<size_t> residual{};
  bool quantized = true;              // false for the head and routers, which quantize_model() leaves alone
  std::optional<MoeShape> experts{};  // with no tokens; they stand in the place of a matrix

  int64_t n() const { return std::accumulate(parts.begin(), parts.end(), int64_t{0}); }
  int64_t outputs() const { return act.gated() ? n() / 2 : n(); }
};

struct Layer {
  std::string name;
  int64_t count = 0;  // of such layers in the model
  int64_t hidden = 0;
  std::vector<Projection> projections{};
  size_t state = 0;  // the value that the next layer takes: the last sum with the residual
};

}  // namespace lowmm::bench
