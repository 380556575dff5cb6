// The values that pass through a stack of layers, and the kernels between its GEMMs. Each layer has its own
// norms' weights and output, and reads the output of the one before it. The other values are shared, as an
// allocator reuses them.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "cases/layer_case.hpp"
#include "check/projection_check.hpp"
#include "lowmm/linear.hpp"
#include "ops/copies.hpp"

namespace lowmm::bench {

class LayerFlow {
 public:
  LayerFlow(Machine& machine, const LayerCase& one, const Format& format, int layers);  // throws OutOfMemory

  // Queues one layer. `multiply` queues the GEMM of the case's call with that index, and `experts`
  // the routed experts, if it has any.
  void run(int layer, const std::function<void(size_t call)>& multiply,
           const std::function<void()>& experts = {}) const;
  void run_foreign() const;  // by itself

  // What a projection's own call reads and writes: it has no norm or residual that another kernel does.
  ProjectionValues operands(size_t projection, int layer) const;
  Linear problem(size_t call, int layer) const;  // without its weights and their formats

  // These two concern the last layer.
  void poison();
  ProjectionValues values(size_t projection) const;

 private:
  // Besides a projection's output. Each is absent unless the mode needs it.
  struct Buffers {
    std::optional<Copies> gain;
    MutableView prepared{};  // its input after a separate norm or the foreign kernel
    bool prepares = false;   // false too where an earlier projection has normalized the same input
    MutableView sums{};      // before a separate activation or residual
  };

  MutableView value(size_t number, int layer) const;
  View input(size_t projection, int layer) const;
  ProjectionValues values(size_t projection, int layer) const;
  void prepare(size_t projection, int layer) const;
  void finish(size_t projection, int layer) const;

  Machine& machine_;
  const LayerCase& case_;
  int layers_;
  std::vector<Copies> values_;
  std::vector<Buffers> buffers_;
};

}  // namespace lowmm::bench
