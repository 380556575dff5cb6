// Compares a few tokens of an expert layer with FP64 arithmetic on the input that it really had.
#pragma once

#include <cstdint>
#include <vector>

#include "cases/moe_shape.hpp"
#include "check/projection_check.hpp"

namespace lowmm::bench {

// One expert's plain matrices, on the device.
struct ExpertMatrices {
  Operand gate_up;
  Operand down;
};

struct ExpertChoice {
  size_t token;    // of the sampled ones
  int64_t expert;  // its place in the weights and biases
  double weight;
  ExpertMatrices stored{};
  ExpertMatrices unquantized{};
};

class ExpertCheck {
 public:
  struct Sample {
    std::vector<int64_t> tokens;
    std::vector<ExpertChoice> choices{};  // all that those tokens make of the experts here
    View gate_up_bias{};
    View down_bias{};
  };

  ExpertCheck(Machine& machine, const MoeShape& shape, const Kernel& kernel, Sample sample);

  Verdict judge(const ProjectionValues& values);  // which has no norm

 private:
  std::vector<double> bias(const View& biases, int64_t expert, int64_t width) const;
  std::vector<double> activated(const ExpertChoice& choice, const Operand& gate_up) const;
  SampledOutput combined(ExpertMatrices ExpertChoice::* matrices) const;

  Machine& machine_;
  MoeShape shape_;
  Kernel kernel_;
  Sample sample_;
  std::vector<int64_t> columns_;
  std::vector<double> x_;  // the next two hold for these tokens, which most plans share
  SampledOutput expected_;
  SampledOutput unquantized_;
};

}  // namespace lowmm::bench
