#include "api/moe_check.hpp"

#include <algorithm>

#include "api/call.hpp"
#include "api/grouped_check.hpp"
#include "core/sizes.hpp"

namespace lowmm::api {
namespace {

using core::text;

core::ActivationRule check_swiglu(const MoeOptions& options) {
  if (options.swiglu > Swiglu::clamped)
    fail(Error::value, {"swiglu"}, "is {}, but must be plain or clamped", static_cast<int>(options.swiglu));
  return core::ActivationRule::of(
      {options.swiglu == Swiglu::plain ? Activation::silu_mul : Activation::swiglu_oai, options.interleaved,
       options.limit, options.alpha});
}

}  // namespace

CheckedMoe::CheckedMoe(const Moe& moe) {
  require_rank(moe.x.data, {"x"}, 2, "[T, H]");
  x_ = check_operand(moe.x, "x");
  if (moe.x.packing != Packing::plain) fail(Error::value, {"x"}, "is packed, but only weights may be");
  check_routing(moe);
  check_experts(moe);
  out_ = check_float_matrix(moe.out, {"out"});
  require_same_shape(moe.out, {"out"}, moe.x.data, {"x"});
  require_one_device({&x_, &ids_, &weights_, &gate_up_, &down_});
  require_one_device({&x_, &gate_up_bias_, &down_bias_, &out_});

  const MoeOptions& options = moe.options;
  const Format activations = options.activations == Format{} ? x_.matrix.format : options.activations;
  require_known(activations, {"activations"});
  problem_ = {.x = x_.matrix,
              .choices = {.ids = {ids_.data, 1, ids_.type == DType::i64},
                          .token_stride = ids_.rows() > 1 ? ids_.strides[1] : ids_.columns(),
                          .slot_stride = ids_.columns() > 1 ? ids_.strides[2] : 1,
                          .tokens = std::max(static_cast<int>(ids_.rows()), 1),
                          .top_k = static_cast<int>(ids_.columns()),
                          .experts = static_cast<int>(gate_up_.batch)},
              .choice_weights = weights_.array(),
              .gate_up = gate_up_.matrix,
              .gate_up_bias = gate_up_bias_.array(),
              .down = down_.matrix,
              .down_bias = down_bias_.array(),
              .out = {out_.array_along_k<void>(), {}, options.accumulate},
              .activations = activations,
              .swiglu = check_swiglu(options),
              .fast_accum = options.fast_accum,
              .math = check_math(options.math),
              .device = out_.device};
  problem_.x.rows = problem_.choices.tokens;
  problem_.x.k = problem_.gate_up.k = problem_.down.rows = std::max<int64_t>(x_.matrix.k, 1);
}

void CheckedMoe::check_routing(const Moe& moe) {
  require_index_type(moe.topk_ids, {"topk_ids"});
  require_rank(moe.topk_ids, {"topk_ids"}, 2, "[T, top k]");
  ids_ = check_view(moe.topk_ids, {"topk_ids"});
  if (ids_.rows() != x_.matrix.rows || ids_.columns() == 0) {
    fail(Error::value, ids_.name,
         "has the shape {}, but must have at least one id for each of the {} rows of x",
         text(moe.topk_ids.shape), x_.matrix.rows);
  }
  if (std::max<int64_t>(ids_.rows(), 1) * ids_.columns() > core::kMaxChoices) {
    fail(Error::value, ids_.name, "has the shape {}, but may have at most {} entries",
         text(moe.topk_ids.shape), core::kMaxChoices);
  }
  require_float_type(moe.topk_weights, {"topk_weights"});
  require_same_shape(moe.topk_weights, {"topk_weights"}, moe.topk_ids, ids_.name);
  weights_ = check_view(moe.topk_weights, {"topk_weights"});
}

void CheckedMoe::check_experts(const Moe& moe) {
  require_rank(moe.gate_up.data, {"gate_up"}, 3, "[E, 2 I, H]");
  gate_up_ = check_operand(moe.gate_up, "gate_up");
  const int64_t experts = gate_up_.batch;
  const int64_t hidden = x_.matrix.k;
  const int64_t rows = gate_up_.matrix.rows;
  if (experts == 0 || experts > kMaxExperts) {
    fail(Error::value, {"gate_up"}, "has {} experts, but must have from 1 to {}", experts, kMaxExperts);
  }
  if (rows == 0 || rows % 2 != 0 || gate_up_.matrix.k != hidden) {
    fail(Error::value, {"gate_up"}, "has the shape {}, but must be [E, 2 I, H], with I > 0, and x has H = {}",
         text(moe.gate_up.data.shape), hidden);
  }
  if (const Dims expected{experts, hidden, rows / 2}; moe.down.data.shape != expected) {
    fail(Error::value, {"down"}, "has the shape {}, but must be [E, H, I], which gate_up makes {}",
         text(moe.down.data.shape), text(expected));
  }
  down_ = check_operand(moe.down, "down");
  gate_up_bias_ = check_bias(moe.options.gate_up_bias, experts, rows, {"gate_up_bias"});
  down_bias_ = check_bias(moe.options.down_bias, experts, hidden, {"down_bias"});
}

planning::MoeTraits CheckedMoe::traits() const {
  const planning::MoeSteps steps = planning::steps_of(problem_, nullptr);
  if (steps.bytes == core::kTooLarge)
    fail(Error::value, {"x"}, "is so large that the byte count of its rows in the workspace overflows");
  const auto bytes = [](const auto& step) {
    return step ? quantizer_bytes(step->out.format, step->device) : 0;
  };
  return planning::traits_of(steps, std::max(bytes(steps.quantize_tokens), bytes(steps.quantize_rows)));
}

void CheckedMoe::check_memory(const Context& context) const {
  api::check_memory({&x_, &ids_, &weights_}, {&out_}, context);
  api::check_memory({&gate_up_, &down_, &gate_up_bias_, &down_bias_}, {&out_}, context);
}

}  // namespace lowmm::api
