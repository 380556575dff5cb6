#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "gemm/cases.hpp"
#include "lowmm/gemm.hpp"
#include "lowmm/registry.hpp"
#include "support/owned_operand.hpp"

namespace lowmm::test {

// A case's tensors on a device, made once and run under many plans.
class Rig {
 public:
  Rig(const GemmCase& problem, Device device);  // with random contents
  Rig(const GemmCase& problem, Device device, const Contents& a, const Contents& w);

  const GemmCase& problem() const { return problem_; }
  const OwnedOperand& a() const { return a_; }
  const OwnedOperand& w() const { return w_; }
  const Tensor& bias() const { return bias_; }
  const Tensor& out() const { return out_; }

  Gemm gemm() const;
  Context context() const;

  // One back end's plans, the best first. None if it cannot take the case.
  std::vector<Plan> plans(std::string_view backend) const;

  // Poisons the output, or gives it the values to add to.
  void reset_out() const;

  // The output's image. The workspace is poisoned, misaligned and of the least size; a write outside it
  // throws. With no plan the library chooses.
  Bytes run(const Plan* plan) const;

 private:
  GemmCase problem_;
  Device device_;
  Kernel kernel_;
  OwnedOperand a_;
  OwnedOperand w_;
  Tensor bias_;
  Tensor out_;
  Bytes initial_out_;
  std::optional<PackedOperand> packed_;
};

}  // namespace lowmm::test
