// Validates a caller's Linear into a core::LinearProblem.
#pragma once

#include "api/call.hpp"
#include "core/linear_problem.hpp"
#include "lowmm/linear.hpp"
#include "plan/linear_schedules.hpp"

namespace lowmm::api {

// Returns the norm's weight, or an empty argument if there is no norm.
Argument check_norm(const RmsNorm& norm, int64_t k);

Argument check_input_scale(const View& scale, const Format& format);

// An optional FP32, BF16 or FP16 matrix of the shape of `other`.
Argument check_like(const View& view, const Name& name, const View& other, const Name& other_name);

// Construction checks all that planning needs, and so allows null pointers.
class CheckedLinear {
 public:
  explicit CheckedLinear(const Linear& linear);

  void check_memory(const Context& context) const;

  bool empty() const { return out_.bytes == 0; }
  const Argument& first_argument() const { return x_.elements; }
  Arguments outputs() const { return {&out_}; }
  Arguments constants() const { return {&w_}; }

  // An empty problem comes back with dimensions that are not empty, so that it too has plans.
  const core::LinearProblem& problem() const { return problem_; }
  planning::LinearTraits traits() const;

 private:
  void check_shapes(const Linear& linear, const core::ActivationRule& act) const;
  core::Prologue check_prologue(const Linear& linear);
  core::Output output(const core::ActivationRule& act) const;

  CheckedOperand x_;
  CheckedOperand w_;
  Argument out_;
  Argument gain_;
  Argument input_scale_;
  Argument bias_;
  Argument residual_;
  core::LinearProblem problem_;
};

}  // namespace lowmm::api
