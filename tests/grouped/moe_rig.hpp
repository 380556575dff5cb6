#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "grouped/cases.hpp"
#include "lowmm/moe.hpp"
#include "lowmm/registry.hpp"
#include "support/owned_operand.hpp"

namespace lowmm::test {

// `partial` has ids of -1 and others outside the experts, whose weights are NaN.
enum class Routing : uint8_t { random, one_expert, partial, none };

struct MoeCase {
  std::string kernel = "bf16";
  int64_t tokens = 1;
  int64_t top_k = 1;
  int64_t experts = 1;
  int64_t hidden = 1;
  int64_t width = 1;
  Routing routing = Routing::random;
  std::string x_format = "bf16";
  DType out_type = DType::bf16;
  DType index_type = DType::i32;
  DType weight_type = DType::f32;
  bool clamped = false;  // with biases
  bool interleaved = false;
  bool accumulate = false;
  bool packed = false;
  int cap = 0;
  Layout rows{};     // of x and the output
  Layout choices{};  // of the ids and the weights
};

std::string text(const MoeCase& problem);

// Both widths are multiples of `multiple`, which is at most 24.
MoeCase any_moe_case(Random& random, int multiple);

// A layer's tensors on a device, and the result of plain FP64 loops that round where docs/moe.md says.
class MoeRig {
 public:
  MoeRig(const MoeCase& problem, Device device);

  Moe layer() const;
  Context context() const;
  const Tensor& out() const { return out_; }

  void route(Routing routing, uint64_t seed);
  void reset_out() const { out_.restore(initial_out_); }

  testing::AssertionResult out_is_right() const;  // token by token

  // With no plan the library chooses. A failure, or an exception, comes back with the case and the plan.
  testing::AssertionResult right_under(const MoePlan* plan) const;

 private:
  void expect(const Integers& ids);

  MoeCase problem_;
  Device device_;
  Kernel kernel_;
  OwnedOperand x_;
  Tensor ids_;
  Tensor weights_;
  OwnedOperand gate_up_;
  OwnedOperand down_;
  Tensor gate_up_bias_;
  Tensor down_bias_;
  Tensor out_;
  std::optional<PackedOperand> packed_gate_up_;
  std::optional<PackedOperand> packed_down_;
  Bytes initial_out_;
  std::vector<double> expected_;
  std::vector<double> sizes_;  // for each token, the sum of its terms' norms
};

}  // namespace lowmm::test
