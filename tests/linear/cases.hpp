// The one list of linear() calls that every back end and route is checked on.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gemm/cases.hpp"
#include "linear/prologue.hpp"
#include "lowmm/activation.hpp"

namespace lowmm::test {

enum class Residual : uint8_t { none, own, out, x };

struct LinearCase {
  GemmCase gemm{};  // its kernel names the formats at the GEMM, and its layout `a` is that of x
  PrologueCase prologue{};
  Activation act{};
  Residual residual = Residual::none;
  DType residual_type = DType::none;  // none: that of the output
  Layout residual_layout{};

  int64_t outputs() const { return act.gated() ? gemm.n / 2 : gemm.n; }
};

std::string text(const LinearCase& problem);

// The list, by what its parts vary.
std::vector<LinearCase> linear_activation_cases();
std::vector<LinearCase> linear_residual_cases();
std::vector<LinearCase> linear_prologue_cases();
std::vector<LinearCase> linear_extreme_value_cases();
std::vector<LinearCase> linear_size_cases();
std::vector<LinearCase> linear_layout_cases();

// The skinny back end takes each of these with every step fused. Together they reach all its kernels.
std::vector<LinearCase> linear_skinny_cases();

// For the Hopper kernels that fuse an activation, and for the epilogues that add a residual.
std::vector<LinearCase> linear_activated_tile_cases();
std::vector<LinearCase> linear_residual_tile_cases();

// For the Hopper kernels that have one dequantizer each.
std::vector<LinearCase> linear_dequantizer_cases();

// The two halves of a gated MLP on `tokens` rows of `type`. The second adds its result to the first one's x.
std::vector<LinearCase> any_mlp(Random& random, DType type, int64_t tokens, int64_t hidden);

}  // namespace lowmm::test
