// An MoE layer of E experts, from T tokens of width H and the router's choices to the combined output:
//   out[t] = sum over j, in order, of topk_weights[t, j] x down[e](act(gate_up[e](x[t]))),
// with e = topk_ids[t, j].
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "lowmm/activation.hpp"
#include "lowmm/context.hpp"
#include "lowmm/format.hpp"
#include "lowmm/grouped.hpp"
#include "lowmm/operand.hpp"
#include "lowmm/plan.hpp"
#include "lowmm/routing.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

enum class Swiglu : uint8_t {
  plain,   // gate x sigmoid(gate) x up
  clamped  // gpt-oss's: g x sigmoid(alpha g) x (u + 1), with g = min(gate, limit), u = up cut to +-limit
};

struct MoeOptions {
  // The format that activations take before each GEMM: the A of a kernel "A:W". Left out, it is that of x.
  // fp8_block acts as fp8_group, since the rows that meet in an expert are unrelated.
  Format activations{};
  Swiglu swiglu = Swiglu::plain;
  bool interleaved = false;  // gate and up rows alternate, as gpt-oss's do; otherwise all gate rows lead
  float alpha = 1.702F;      // these two serve Swiglu::clamped
  float limit = 7.0F;
  View gate_up_bias{};      // [E, 2 I]; FP32, BF16 or FP16
  View down_bias{};         // [E, H]
  bool accumulate = false;  // add to what `out` holds, such as a shared expert's result
  bool fast_accum = false;
  Math math = Math::full;
  Activation act{};   // in place of `swiglu`, `alpha` and `limit`. With no gate, gate_up is [E, I, H]
  View residual{};    // [T, H], added to the result; it may be `out` itself, or x
  View expert_map{};  // INT32 or INT64: the expert here for each of the router's ids, or -1
  // The last this many of the E experts take every token, with its shared weight or else with 1.
  int shared_experts = 0;
  View shared_weights{};  // [T]; FP32, BF16 or FP16
};

struct Moe {
  Operand x{};          // [T, H]; if it is quantized already, the first GEMM takes it as it is
  View topk_ids{};      // [T, top k], INT32 or INT64; an id outside [0, E), such as -1, is skipped
  View topk_weights{};  // [T, top k]; FP32, BF16 or FP16
  Operand gate_up{};    // [E, 2 I, H], plain or packed
  Operand down{};       // [E, H, I]
  MutableView out{};    // [T, H]; FP32, BF16 or FP16
  MoeOptions options{};
  View logits{};  // [T, the router's experts], in place of topk_ids and topk_weights
  Routing routing{};
};

using MoePlan = Plan;  // valid for any routing

// As plan(). `force` applies to both GEMMs, or is two texts joined by a "|".
MoePlan moe_plan(const Moe& problem, std::string_view force = {}, const Context& context = {});

// The best plan comes first. For each way to fuse the steps: its best, and those that differ in one GEMM.
std::vector<MoePlan> moe_plans(const Moe& problem, const Context& context = {});

// The workspace holds the intermediate activations, on a CPU too. This size serves the plans of
// moe_plans(), and any smaller T.
size_t moe_workspace_bytes(const Moe& largest);

void moe(const Moe& problem, const Context& context = {}, const MoePlan* plan = nullptr);

}  // namespace lowmm
