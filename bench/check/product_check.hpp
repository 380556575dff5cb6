// Compares a product with FP64 arithmetic on sampled rows and columns.
#pragma once

#include <cstdint>
#include <vector>

#include "cases/shapes.hpp"
#include "device/machine.hpp"
#include "lowmm/gemm.hpp"
#include "timing/contest.hpp"

namespace lowmm::bench {

struct SampledProduct {
  std::vector<double> values;
  std::vector<double>
      typical;  // |a| |w| / sqrt(K): the size that such a sum has when nothing cancels by luck
};

// The relative L2 error that a right kernel stays under.
double error_limit(DType output, int64_t k, const GemmOptions& options);

// `values` are sampled outputs of the type `type`, and `indices_of` gives a sample's place for a message.
Verdict judge_samples(const std::vector<double>& values, DType type, const SampledProduct& expected,
                      const SampledProduct& unquantized, double limit,
                      const std::function<std::string(size_t sample)>& indices_of);

class ProductCheck {
 public:
  // `a` and `w` are the unquantized inputs.
  ProductCheck(Machine& machine, const Shape& shape, const Operand& a, const Operand& w);

  SampledProduct multiply(const Operand& a, const Operand& w) const;
  const SampledProduct& unquantized() const { return unquantized_; }

  // `out` is dense. All of it must be finite, and the sampled elements close to `expected`.
  Verdict judge(const View& out, const SampledProduct& expected, const GemmOptions& options) const;

  // The same for dense INT32 sums that still lack the tensor or row scales of `a` and `w`.
  Verdict judge_integer_sums(const void* sums, const Operand& a, const Operand& w,
                             const SampledProduct& expected) const;

 private:
  Verdict judge_values(const std::vector<double>& values, DType type, const SampledProduct& expected,
                       double limit) const;

  Machine& machine_;
  Shape shape_;
  std::vector<int64_t> batches_;
  std::vector<int64_t> rows_;
  std::vector<int64_t> columns_;
  std::vector<int64_t> elements_;  // their crossings, as indices into the output
  SampledProduct unquantized_;
};

}  // namespace lowmm::bench
