// Compares one projection of a layer with FP64 arithmetic on the input that it really had, so that errors do
// not add up along the layer.
#pragma once

#include <cstdint>
#include <vector>

#include "check/gemm_check.hpp"
#include "lowmm/norm.hpp"
#include "model/layer.hpp"

namespace lowmm::bench {

// Dense matrices on the device. `norm` and `residual` may be left out.
struct ProjectionValues {
  View x;
  RmsNorm norm;
  View residual;
  MutableView out;
};

// In FP64. `up` counts only if there is a gate.
double activate(const Activation& act, double gate, double up);

// Compares the listed rows and columns of the output, less its residual. All of it must be finite.
Verdict judge_output(Machine& machine, const ProjectionValues& values, const std::vector<int64_t>& tokens,
                     const std::vector<int64_t>& columns, SampledOutput expected,
                     const SampledOutput& unquantized, double limit);

class ProjectionCheck {
 public:
  ProjectionCheck(Machine& machine, const Projection& projection, int64_t tokens, const Kernel& kernel);

  // Takes the projection's plain weights, whole or part by part, and keeps a sample of their rows.
  void add_weights(const Operand& stored, const Operand& unquantized);

  Verdict judge(const ProjectionValues& values) const;

 private:
  std::vector<double> inputs(const ProjectionValues& values) const;
  SampledOutput activated(const SampledOutput& sums) const;

  Machine& machine_;
  const Projection& projection_;
  double limit_;
  std::vector<int64_t> tokens_;
  std::vector<int64_t> columns_;
  int64_t rows_added_ = 0;
  std::vector<double> stored_;  // the weights' rows for columns_, and then their up rows
  std::vector<double> unquantized_;
};

}  // namespace lowmm::bench
