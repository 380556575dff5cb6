// out[M, N] = a[M, K] x w[N, K]^T (+ bias) (+ out), with an optional leading batch dimension.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "lowmm/context.hpp"
#include "lowmm/operand.hpp"
#include "lowmm/plan.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

struct GemmOptions {
  View bias{};              // [N] or [B, N]; FP32, BF16 or FP16
  bool accumulate = false;  // add to what `out` holds
  bool fast_accum = false;  // let FP8 accumulate in the tensor core, which keeps fewer bits
  Math math = Math::full;
};

// If `out` has a batch dimension, an operand without one is broadcast.
struct Gemm {
  Operand a{};
  Operand w{};
  MutableView out{};  // FP32, BF16 or FP16
  GemmOptions options{};
};

// The plan expected to be fastest. Null data is allowed, and counts as aligned. `force` names a path,
// settings or both, as in "portable" or "streaming split=4"; it throws if no such plan is legal.
Plan plan(const Gemm& problem, std::string_view force = {}, const Context& context = {});

// Every candidate plan for the problem, the expected fastest first.
std::vector<Plan> plans(const Gemm& problem, const Context& context = {});

// A workspace size that serves this problem under any plan, and the same with any smaller M.
size_t workspace_bytes(const Gemm& largest);

void gemm(const Gemm& problem, const Context& context = {}, const Plan* plan = nullptr);

}  // namespace lowmm
