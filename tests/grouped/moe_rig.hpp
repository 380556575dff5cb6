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
enum class Spread : uint8_t { random, one_expert, partial, none };

struct MoeCase {
  std::string kernel = "bf16";
  int64_t tokens = 1;
  int64_t top_k = 1;
  int64_t experts = 1;
  int64_t hidden = 1;
  int64_t width = 1;
  Spread spread = Spread::random;
  std::string x_format = "bf16";
  DType out_type = DType::bf16;
  DType index_type = DType::i32;
  DType weight_type = DType::f32;
  Activation::Kind act = Activation::silu_mul;
  bool biases = false;
  bool interleaved = false;
  bool accumulate = false;
  bool packed = false;
  int cap = 0;
  Layout rows{};     // of x and the output
  Layout choices{};  // of the ids and the weights
  enum Residual : uint8_t { no_residual, apart, in_place } residual = no_residual;
  bool from_logits = false;
  bool mapped = false;  // the router has twice the routed experts, and the odd ones are these in reverse
  int shared = 0;       // among `experts`
  bool weighs_shared = false;
  bool nan_expert = false;  // the first has NaN biases, and so spoils the tokens that take it
};

std::string text(const MoeCase& problem);

// Both widths are multiples of `multiple`, which is at most 24.
MoeCase any_moe_case(Random& random, int multiple);

// The same sizes and formats.
MoeCase with_any_options(MoeCase problem, Random& random);

// A layer's tensors on a device, and the result of plain FP64 loops that round where docs/moe.md says.
class MoeRig {
 public:
  MoeRig(const MoeCase& problem, Device device);

  Moe layer() const;
  Context context() const;
  const Tensor& out() const { return out_; }

  void route(Spread spread, uint64_t seed);
  void reset_out() const { out_.restore(initial_out_); }

  testing::AssertionResult out_is_right() const;  // token by token, with or without a fused activation

  // With no plan the library chooses. A failure, or an exception, comes back with the case and the plan.
  testing::AssertionResult right_under(const MoePlan* plan) const;

 private:
  struct Expected {
    std::vector<double> values;
    std::vector<double> sizes;  // for each token, the sum of its terms' norms
  };

  int64_t scored_experts() const { return (problem_.experts - problem_.shared) * (problem_.mapped ? 2 : 1); }
  Activation activation() const;
  Routing routing() const;
  Integers draw_ids(Spread spread, Random& random) const;
  std::vector<Expected> expect(const Integers& ids, const std::vector<float>& weights, bool fused) const;
  Expected combine(const Integers& ids, const std::vector<float>& weights,
                   const std::vector<float>& results) const;
  testing::AssertionResult out_is(const std::vector<Expected>& any) const;  // each token may be any one's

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
  Tensor residual_;
  Tensor logits_;
  Tensor map_;
  Tensor shared_weights_;
  std::optional<PackedOperand> packed_gate_up_;
  std::optional<PackedOperand> packed_down_;
  Bytes initial_out_;
  std::vector<Expected> separate_;
  std::vector<Expected> fused_;  // whose gate and up values are not rounded; only a GPU has such plans
};

}  // namespace lowmm::test
