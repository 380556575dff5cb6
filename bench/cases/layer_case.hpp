// One kind of layer at one token count, and the way in which it runs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cases/shapes.hpp"
#include "model/layer.hpp"

namespace lowmm::bench {

struct LayerMode {
  // A GEMM for each matrix, and a kernel for each norm, activation and residual.
  bool unfused = false;
  bool foreign = false;  // Machine::foreign() runs in attention's place
};

struct LayerCase {
  // One call of linear(), on some rows of a projection's weights.
  struct Call {
    size_t projection;
    int64_t first_row;
    Shape shape;
  };

  LayerCase(Layer kind, int64_t token_count, LayerMode how);  // throws BadInput for sizes that overflow

  Shape gemm_shape() const;  // one GEMM with about as much work, whose K is the hidden size
  std::string label() const { return layer.name + "_" + gemm_shape().label(); }

  Layer layer;
  int64_t tokens;
  LayerMode mode;
  std::vector<Call> calls;
  std::optional<MoeShape> experts;
  size_t experts_projection = 0;
};

}  // namespace lowmm::bench
