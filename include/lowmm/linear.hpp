// A model's linear layer with the work around it:
//   out = residual + act(quantize(norm(x)) x w^T + bias),
// rounded once at the end. The planner decides which of the steps share a kernel.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "lowmm/activation.hpp"
#include "lowmm/context.hpp"
#include "lowmm/norm.hpp"
#include "lowmm/operand.hpp"
#include "lowmm/plan.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

// Every step may be left out.
struct LinearOptions {
  RmsNorm norm{};
  // The format that x takes before the GEMM. Left out, it is the scaled format that w was packed for, if
  // there is one, and otherwise that of x.
  Format activations{};
  View input_scale{};  // as in NormOptions
  View bias{};         // [N]; FP32, BF16 or FP16
  Activation act{};
  View residual{};  // of the shape of `out`; it may be `out` itself, or x
  bool fast_accum = false;
  Math math = Math::full;
};

struct Linear {
  Operand x{};        // [M, K]; if it is quantized already, the GEMM takes it as it is
  Operand w{};        // [N, K], plain or packed
  MutableView out{};  // [M, N], or [M, N / 2] under a gated activation; FP32, BF16 or FP16
  LinearOptions options{};
};

// As plan() and plans(). `force` also takes prologue= and epilogue=, each `fused` or `separate`.
Plan linear_plan(const Linear& problem, std::string_view force = {}, const Context& context = {});
std::vector<Plan> linear_plans(const Linear& problem, const Context& context = {});

// The workspace holds what lies between separate steps, on a CPU too. This size serves any plan, and any
// smaller M. Plan::workspace_bytes() is often far less.
size_t linear_workspace_bytes(const Linear& largest);

void linear(const Linear& problem, const Context& context = {}, const Plan* plan = nullptr);

}  // namespace lowmm
