// Validates a caller's Gemm into a core::GemmProblem.
#pragma once

#include <optional>

#include "api/call.hpp"
#include "api/operand_check.hpp"
#include "core/problem.hpp"
#include "lowmm/gemm.hpp"
#include "plan/traits.hpp"

namespace lowmm::api {

// Returns the bias as [batch, 1, n], or empty if omitted. `batch` is empty for a call that never has one.
Argument check_bias(const View& bias, std::optional<int64_t> batch, int64_t n, const Name& name);

// Both shapes are those of checked operands.
void require_same_k(const Dims& w, const Dims& a, std::string_view a_name);

Math check_math(Math math);

// The problem as back ends take it. Empty dimensions are set to 1, so that an empty problem too has plans.
core::GemmProblem settled(core::GemmProblem problem);

// Construction checks all that planning needs, and so allows null pointers.
class CheckedGemm {
 public:
  explicit CheckedGemm(const Gemm& gemm);

  void check_memory(const Context& context) const;

  bool empty() const { return out_.bytes == 0; }
  const Argument& first_argument() const { return a_.elements; }
  Arguments inputs() const { return {&a_, &w_, &bias_}; }
  const Argument& output() const { return out_; }
  Arguments outputs() const { return {&out_}; }
  Arguments constants() const { return {&w_}; }

  core::GemmProblem problem() const;
  planning::GemmTraits traits() const { return planning::traits_of(problem()); }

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
