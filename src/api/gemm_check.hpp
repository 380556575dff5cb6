// From a caller's Gemm to a core::GemmProblem.
#pragma once

#include "api/operand_check.hpp"
#include "core/problem.hpp"
#include "lowmm/gemm.hpp"

namespace lowmm::api {

// Construction checks all that planning needs, and so allows null pointers.
class CheckedGemm {
 public:
  explicit CheckedGemm(const Gemm& gemm);

  void check_memory(const Context& context) const;

  bool empty() const { return out_.bytes == 0; }
  const Argument& first_argument() const { return a_.elements; }

  // An empty problem comes back with its empty sides set to 1, so that it too has plans.
  core::GemmProblem problem() const;

 private:
  void check_shapes(const Gemm& gemm) const;

  CheckedOperand a_;
  CheckedOperand w_;
  Argument out_;
  Argument bias_;
  bool accumulate_;
  bool fast_accum_;
  Math math_;
};

}  // namespace lowmm::api
