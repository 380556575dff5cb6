// Compares a GEMM with FP64 arithmetic on sampled rows and columns.
#pragma once

#include <cstdint>
#include <vector>

#include "cases/shapes.hpp"
#include "device/machine.hpp"
#include "lowmm/gemm.hpp"
#include "lowmm/registry.hpp"
#include "timing/runner.hpp"

namespace lowmm::bench {

struct SampledOutput {
  std::vector<double> values;
  std::vector<double> typical;  // |a| |w| / sqrt(K): the expected magnitude of each dot product
};

// The most that rounding `value` to the output's type can change it.
double rounding_error(DType output, double value);

// The relative L2 error that a right kernel stays under.
double error_limit(DType output, int64_t k, const GemmOptions& options);

// The same for a layer, whose reference does not quantize activations: about twice the error of their format.
double layer_error_limit(const Kernel& kernel);

// [batch, row of a, row of w], from the rows of length `k` that each of the batches has.
SampledOutput multiply_rows(const std::vector<double>& a_rows, const std::vector<double>& w_rows, int64_t k,
                            int64_t batches = 1);

// Empty if all of the dense `out` is finite.
std::string why_not_finite(Machine& machine, const View& out);

// `values` are sampled outputs of the type `type`, and `indices_of` gives a sample's place for a message.
Verdict judge_samples(const std::vector<double>& values, DType type, const SampledOutput& expected,
                      const SampledOutput& unquantized, double limit,
                      const std::function<std::string(size_t sample)>& indices_of);

class GemmCheck {
 public:
  // `a` and `w` are the unquantized inputs.
  GemmCheck(Machine& machine, const Shape& shape, const Operand& a, const Operand& w);

  SampledOutput multiply(const Operand& a, const Operand& w) const;
  const SampledOutput& unquantized() const { return unquantized_; }

  // `out` is dense. All of it must be finite, and the sampled elements close to `expected`.
  Verdict judge(const View& out, const SampledOutput& expected, const GemmOptions& options) const;

  // The same for dense INT32 accumulators that still lack the tensor or row scales of `a` and `w`.
  Verdict judge_int32_acc(const void* acc, const Operand& a, const Operand& w,
                          const SampledOutput& expected) const;

 private:
  Verdict judge_values(const std::vector<double>& values, DType type, const SampledOutput& expected,
                       double limit) const;

  Machine& machine_;
  Shape shape_;
  std::vector<int64_t> batches_;
  std::vector<int64_t> rows_;
  std::vector<int64_t> columns_;
  std::vector<int64_t> elements_;  // the output's indices of the sampled rows and columns
  SampledOutput unquantized_;
};

}  // namespace lowmm::bench
