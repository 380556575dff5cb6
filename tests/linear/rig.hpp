#pragma once

#include <optional>

#include "linear/cases.hpp"
#include "lowmm/linear.hpp"
#include "lowmm/registry.hpp"

namespace lowmm::test {

// A case's tensors on a device, made once and run under many plans.
class LinearRig {
 public:
  LinearRig(const LinearCase& problem, Device device);

  // For a chain of calls. It fills neither x nor `out`.
  LinearRig(const LinearCase& problem, OwnedOperand x, Tensor out);

  const LinearCase& problem() const { return problem_; }
  const OwnedOperand& x() const { return x_; }
  const OwnedOperand& w() const { return w_; }
  const PrologueRig& prologue() const { return prologue_; }
  const Tensor& bias() const { return bias_; }
  const Tensor& residual() const;  // empty if there is none
  const Tensor& out() const { return out_; }

  Linear linear() const;
  Context context() const;

  // Poisons the output, or gives it the residual's values.
  void reset_out() const;

  // Calls with a poisoned, misaligned workspace of the least size; a write outside it throws. With no plan
  // the library chooses.
  void call(const Plan* plan) const;

  // Resets the output, calls, and returns the output's image.
  Bytes run(const Plan* plan) const;

 private:
  LinearCase problem_;
  Device device_;
  Kernel kernel_;
  OwnedOperand x_;
  OwnedOperand w_;
  PrologueRig prologue_;
  Tensor bias_;
  Tensor own_residual_;
  Tensor out_;
  Bytes initial_out_;
  std::optional<PackedOperand> packed_;
};

}  // namespace lowmm::test
