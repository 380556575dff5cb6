// Compares a product with FP64 arithmetic on sampled rows and columns.
#pragma once

#include <cstdint>
#include <vector>

#include "cases/shapes.hpp"
#include "device/machine.hpp"
#include "lowmm/operand.hpp"
#include "timing/contest.hpp"

namespace lowmm::bench {

struct SampledProduct {
  std::vector<double> values;
  std::vector<double>
      typical;  // |a| |w| / sqrt(K): the size that such a sum has when nothing cancels by luck
};

// The relative L2 error that a right kernel stays under.
double error_limit(DType output, int64_t k, bool fast_accum);

class ProductCheck {
 public:
  // `a` and `w` are the unquantized inputs.
  ProductCheck(Machine& machine, const Shape& shape, const Operand& a, const Operand& w);

  SampledProduct multiply(const Operand& a, const Operand& w) const;
  const SampledProduct& unquantized() const { return unquantized_; }

  // `out` is dense. All of it must be finite, and the sampled elements close to `expected`.
  Verdict judge(const View& out, const SampledProduct& expected, bool fast_accum) const;

 private:
  Machine& machine_;
  Shape shape_;
  std::vector<int64_t> batches_;
  std::vector<int64_t> rows_;
  std::vector<int64_t> columns_;
  std::vector<int64_t> elements_;  // their crossings, as indices into the output
  SampledProduct unquantized_;
};

}  // namespace lowmm::bench
