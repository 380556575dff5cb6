#include "api/moe_check.hpp"

#include <algorithm>

#include "api/call.hpp"
#include "api/grouped_check.hpp"
#include "api/linear_check.hpp"
#include "api/overlap.hpp"
#include "core/sizes.hpp"
#include "plan/moe_steps.hpp"

namespace lowmm::api {
namespace {

using core::text;

Activation activation_of(const MoeOptions& options) {
  if (options.swiglu > Swiglu::clamped)
    fail(Error::value, {"swiglu"}, "is {}, but must be plain or clamped", static_cast<int>(options.swiglu));
  if (options.act.kind == Activation::none) {
    return {options.swiglu == Swiglu::plain ? Activation::silu_mul : Activation::swiglu_oai,
            options.interleaved || options.act.interleaved, options.limit, options.alpha};
  }
  if (options.swiglu != Swiglu::plain)
    fail(Error::value, {"swiglu"}, "is clamped, but act is given too, as {}", options.act.name());
  Activation act = options.act;
  act.interleaved = act.interleaved || options.interleaved;
  return act;
}

}  // namespace

CheckedMoe::CheckedMoe(const Moe& moe) {
  const MoeOptions& options = moe.options;
  require_rank(moe.x.data, {"x"}, 2, "[T, H]");
  x_ = check_operand(moe.x, "x");
  if (moe.x.packing != Packing::plain) fail(Error::value, {"x"}, "is packed, but only weights may be");
  is_given(moe.logits, {"logits"}) ? check_logits(moe) : check_ids(moe);
  const auto act = core::ActivationRule::of(activation_of(options));
  check_experts(moe, act.gated);
  const core::Choices choices = check_choices(options);
  out_ = check_float_matrix(moe.out, {"out"});
  require_same_shape(moe.out, {"out"}, moe.x.data, {"x"});
  residual_ = check_like(options.residual, {"residual"}, moe.out, {"out"});
  require_one_device({&x_, &ids_, &weights_, &gate_up_, &down_});
  require_one_device({&x_, &gate_up_bias_, &down_bias_, &out_, &residual_});
  require_one_device({&x_, &routing_.logits, &routing_.bias, &map_, &shared_weights_});

  const Format activations = options.activations == Format{} ? x_.matrix.format : options.activations;
  require_known(activations, {"activations"});
  problem_ = {
      .x = x_.matrix,
      .choices = choices,
      .routing = routing_.rule,
      .gate_up = gate_up_.matrix,
      .gate_up_bias = gate_up_bias_.array(),
      .down = down_.matrix,
      .down_bias = down_bias_.array(),
      .out = out_.array_along_k<void>(),
      .addends = {options.accumulate ? out_.array_along_k() : core::Array{}, residual_.array_along_k()},
      .activations = activations,
      .act = act,
      .fast_accum = options.fast_accum,
      .math = check_math(options.math),
      .device = out_.device};
  problem_.x.rows = problem_.choices.tokens;
  problem_.x.k = problem_.gate_up.k = problem_.down.rows = std::max<int64_t>(x_.matrix.k, 1);
}

void CheckedMoe::check_ids(const Moe& moe) {
  if (moe.routing.top_k != 0) fail(Error::value, {"routing"}, "is given, but there are no logits");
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

void CheckedMoe::check_logits(const Moe& moe) {
  if (is_given(moe.topk_ids, {"topk_ids"}) || is_given(moe.topk_weights, {"topk_weights"}))
    fail(Error::value, {"logits"}, "is given, so topk_ids and topk_weights must be left out");
  routing_ = check_routing(moe.logits, moe.routing);
  if (routing_.rule.tokens != x_.matrix.rows) {
    fail(Error::value, {"logits"}, "has the shape {}, but must have a row for each of the {} rows of x",
         text(moe.logits.shape), x_.matrix.rows);
  }
}

void CheckedMoe::check_experts(const Moe& moe, bool gated) {
  const char* const dims = gated ? "[E, 2 I, H]" : "[E, I, H]";
  require_rank(moe.gate_up.data, {"gate_up"}, 3, dims);
  gate_up_ = check_operand(moe.gate_up, "gate_up");
  const int64_t experts = gate_up_.batch;
  const int64_t hidden = x_.matrix.k;
  const int64_t rows = gate_up_.matrix.rows;
  if (experts == 0 || experts > kMaxExperts) {
    fail(Error::value, {"gate_up"}, "has {} experts, but must have from 1 to {}", experts, kMaxExperts);
  }
  if (rows == 0 || (gated && rows % 2 != 0) || gate_up_.matrix.k != hidden) {
    fail(Error::value, {"gate_up"}, "has the shape {}, but must be {}, with I > 0, and x has H = {}",
         text(moe.gate_up.data.shape), dims, hidden);
  }
  if (const Dims expected{experts, hidden, gated ? rows / 2 : rows}; moe.down.data.shape != expected) {
    fail(Error::value, {"down"}, "has the shape {}, but must be [E, H, I], which gate_up makes {}{}",
         text(moe.down.data.shape), text(expected), gated ? "" : " under an activation with no gate");
  }
  down_ = check_operand(moe.down, "down");
  gate_up_bias_ = check_bias(moe.options.gate_up_bias, experts, rows, {"gate_up_bias"});
  down_bias_ = check_bias(moe.options.down_bias, experts, hidden, {"down_bias"});
}

void CheckedMoe::check_map(const View& map, int64_t routed_experts) {
  const Name name{"expert_map"};
  const int64_t scored = routing_.rule.experts;
  if (!is_given(map, name)) {
    if (!routing_.rule.present() || scored == routed_experts) return;
    fail(Error::value, {"logits"},
         "has {} experts, but gate_up has {} routed ones, and there is no expert_map", scored,
         routed_experts);
  }
  require_index_type(map, name);
  require_rank(map, name, 1, "[all experts]");
  map_ = check_view(map, name);
  if (map_.columns() == 0 || map_.columns() > core::kMaxGroups)
    fail(Error::value, name, "has {} entries, but must have from 1 to {}", map_.columns(), core::kMaxGroups);
  if (routing_.rule.present() && map_.columns() != scored)
    fail(Error::value, name, "has {} entries, but logits has {} experts", map_.columns(), scored);
}

core::Choices CheckedMoe::check_choices(const MoeOptions& options) {
  const int shared = options.shared_experts;
  if (shared < 0 || shared >= gate_up_.batch) {
    fail(Error::value, {"shared_experts"},
         "is {}, but must be from 0 to {}, since gate_up has {} experts in all", shared, gate_up_.batch - 1,
         gate_up_.batch);
  }
  shared_weights_ = check_float_vector(options.shared_weights, {"shared_weights"}, x_.matrix.rows, "T");
  if (shared == 0 && shared_weights_.type != DType::none)
    fail(Error::value, {"shared_weights"}, "is given, but shared_experts is 0");
  check_map(options.expert_map, gate_up_.batch - shared);

  const int64_t tokens = std::max<int64_t>(x_.matrix.rows, 1);
  const int64_t top_k = routing_.rule.present() ? routing_.rule.top_k : ids_.columns();
  if (tokens * (top_k + shared) > core::kMaxChoices) {
    fail(Error::value, {"shared_experts"}, "is {}, but T x (top k + shared experts) may be at most {}",
         shared, core::kMaxChoices);
  }
  return {.ids = {ids_.data, 1, ids_.type == DType::i64},
          .token_stride = ids_.rows() > 1 ? ids_.strides[1] : top_k,
          .slot_stride = ids_.columns() > 1 ? ids_.strides[2] : 1,
          .weights = weights_.array(),
          .shared_weights = shared_weights_.array(),
          .map = {map_.data, map_.strides[2], map_.type == DType::i64},
          .map_size = map_.type == DType::none ? 0 : static_cast<int>(map_.columns()),
          .tokens = static_cast<int>(tokens),
          .top_k = static_cast<int>(top_k),
          .slots = static_cast<int>(top_k + shared),
          .experts = static_cast<int>(gate_up_.batch)};
}

planning::MoeTraits CheckedMoe::traits() const {
  const planning::MoeSteps steps = planning::steps_of(problem_, {}, nullptr);
  if (steps.bytes == core::kTooLarge)
    fail(Error::value, {"x"}, "is so large that the byte count of its rows in the workspace overflows");
  const auto bytes = [](const auto& step) {
    return step ? quantizer_bytes(step->out.format, step->device) : 0;
  };
  return planning::traits_of(problem_, steps,
                             std::max(bytes(steps.quantize_tokens), bytes(steps.quantize_rows)));
}

void CheckedMoe::check_memory(const Context& context) const {
  const Argument residual = unless_same(residual_, out_);
  api::check_memory({&x_, &ids_, &weights_, &residual}, {&out_}, context);
  api::check_memory({&gate_up_, &down_, &gate_up_bias_, &down_bias_}, {&out_}, context);
  api::check_memory({&routing_.logits, &routing_.bias, &map_, &shared_weights_}, {&out_}, context);
}

}  // namespace lowmm::api
