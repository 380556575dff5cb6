#include "grouped/moe_rig.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <stdexcept>

#include "core/element.hpp"
#include "grouped/rig.hpp"
#include "plan/planner.hpp"
#include "reference/reference.hpp"
#include "support/activation.hpp"
#include "support/call.hpp"
#include "support/dot.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

using Floats = std::vector<float>;

// Not gpt-oss's, so that neither can be taken for a constant.
constexpr float kAlpha = 1.5F;
constexpr float kLimit = 2.5F;

Floats fake_quantized(const Floats& values, int64_t columns, Format format) {
  format.block_rows = std::min<int64_t>(format.block_rows, 1);
  const Dims shape{std::ssize(values) / columns, columns};
  const OwnedOperand quantized(kCpu, format, shape);
  quantize({values.data(), DType::f32, shape}, quantized.operand());
  return quantized.values();
}

// Multiplies each choice's row by its expert, with the bias, rounded to `type`. A skipped choice gets zeros.
Floats products(const Floats& rows, int64_t rows_for_each, const Integers& ids, const OwnedOperand& experts,
                const Floats& bias, DType type) {
  const Floats w = experts.values();
  const int64_t n = experts.elements().view().shape[1];
  const int64_t k = experts.elements().columns();
  Floats results(ids.size() * n);
  for (int64_t choice = 0; choice < std::ssize(ids); ++choice) {
    const float* row = rows.data() + choice / rows_for_each * k;
    for (int64_t column = 0; ids[choice] >= 0 && column < n; ++column) {
      const int64_t w_row = ids[choice] * n + column;
      const double sum = dot(row, &w[w_row * k], k) + (bias.empty() ? 0 : bias[w_row]);
      results[choice * n + column] =
          static_cast<float>(type == DType::f32 ? sum : reference::rounded(sum, type));
    }
  }
  return results;
}

// A kernel's last bit can move a value to the next code, so the format's step sets the error.
double most_error(const Kernel& kernel, DType out_type) {
  if (core::is_4bit(kernel.a.element) || kernel.a.element == DType::e5m2) return 0.12;
  if (kernel.a.scaled) return 0.05;
  return kernel.name() == "fp32" && out_type == DType::f32 ? 1e-4 : 0.02;
}

// Under an offset, the last bits of a group's least or greatest BF16 value shift the grid of all its codes.
// So the activations may be `values`, or the same with those extremes moved by up to two units in the last
// place.
std::vector<Floats> with_moved_grids(const Floats& values, int64_t width, const Format& format) {
  std::vector<Floats> all{values};
  if (!format.offset) return all;
  const int64_t group = format.block_k == 0 ? width : format.block_k;
  for (int turn = 0; turn < 8; ++turn) {
    Floats& moved = all.emplace_back(values);
    for (auto row = moved.begin(); row != moved.end(); row += width) {
      for (int64_t first = 0; first < width; first += group) {
        const auto [least, greatest] = std::minmax_element(row + first, row + std::min(first + group, width));
        float& extreme = turn < 4 ? *least : *greatest;
        if (std::isnormal(extreme))
          extreme = std::bit_cast<float>(std::bit_cast<int32_t>(extreme) +
                                         std::array{-2, -1, 1, 2}[turn % 4] * 0x10000);
      }
    }
  }
  return all;
}

}  // namespace

std::string text(const MoeCase& problem) {
  return fmt::format(
      "{} of {} to {}: T={} top_k={} E={} H={} I={} spread={} ids={} weights={} {}{}{}{}{} cap={}{}{} "
      "residual={} shared={}{}{}{}{}",
      problem.kernel, problem.x_format, name(problem.out_type), problem.tokens, problem.top_k,
      problem.experts, problem.hidden, problem.width, static_cast<int>(problem.spread),
      name(problem.index_type), name(problem.weight_type), Activation{problem.act}.name(),
      problem.biases ? " biases" : "", problem.interleaved ? " interleaved" : "",
      problem.accumulate ? " accumulate" : "", problem.packed ? " packed" : "", problem.cap,
      text("rows", problem.rows), text("choices", problem.choices), static_cast<int>(problem.residual),
      problem.shared, problem.weighs_shared ? " weighed" : "", problem.from_logits ? " logits" : "",
      problem.mapped ? " mapped" : "", problem.nan_expert ? " nan_expert" : "");
}

MoeCase any_moe_case(Random& random, int multiple) {
  const auto any_layout = [&]() -> Layout {
    if (random.one_in(2)) return {.exact = true};
    return {.offset = 1, .pad = 3, .step = random.pick({1, 2}), .transposed = random.one_in(3)};
  };
  const bool many = random.one_in(6);
  const auto any_dim = [&] { return (24 + random.below(many ? 8 : 280)) / multiple * multiple; };
  MoeCase problem{.kernel = any_gemm(random).kernel,
                  .tokens = 1 + random.below(random.pick({2, 30})),
                  .top_k = 1 + random.below(4),
                  .experts = many ? 300 : 1 + random.below(4),
                  .hidden = any_dim(),
                  .width = any_dim(),
                  .spread = random.pick({Spread::random, Spread::one_expert, Spread::partial}),
                  .x_format = random.pick({"bf16", "bf16", "fp16", "fp32", "fp8_group"}),
                  .out_type = random.pick({DType::bf16, DType::f16, DType::f32}),
                  .index_type = random.pick({DType::i32, DType::i64}),
                  .weight_type = random.pick({DType::f32, DType::bf16, DType::f16}),
                  .packed = random.one_in(2),
                  .cap = static_cast<int>(random.below(4)),
                  .rows = any_layout(),
                  .choices = any_layout()};
  // Half of the aligned cases are within reach of the kernels that fuse the steps.
  if (multiple % 8 == 0 && !many && random.one_in(2)) {
    problem.hidden = round_up(problem.hidden, 16);
    problem.width = round_up(problem.width, 128);
    problem.packed = true;
    problem.rows = {.pad = 8, .multiple = 8};
    const Format activations = Kernel::parse(problem.kernel).a;
    if (bit_width(activations.element) == 16) problem.x_format = activations.name();
  }
  return with_any_options(problem, random);
}

MoeCase with_any_options(MoeCase problem, Random& random) {
  if (random.one_in(2)) problem.act = static_cast<Activation::Kind>(1 + random.below(Activation::swiglu_oai));
  problem.biases = random.one_in(2);
  problem.interleaved = Activation{problem.act}.gated() && random.one_in(3);
  problem.accumulate = random.one_in(3);
  problem.residual = random.pick({MoeCase::no_residual, MoeCase::apart, MoeCase::in_place});
  problem.shared = static_cast<int>(random.below(std::min<int64_t>(problem.experts, 3)));
  problem.weighs_shared = problem.shared > 0 && random.one_in(2);
  problem.mapped = random.one_in(3);
  problem.from_logits = problem.top_k <= problem.experts - problem.shared && random.one_in(2);
  return problem;
}

MoeRig::MoeRig(const MoeCase& problem, Device device)
    : problem_(problem),
      device_(device),
      kernel_(Kernel::parse(problem.kernel)),
      x_(device, Format::parse(problem.x_format), {problem.tokens, problem.hidden},
         {problem.rows, problem.choices}),
      ids_(device, problem.index_type, {problem.tokens, problem.top_k}, problem.choices),
      weights_(device, problem.weight_type, {problem.tokens, problem.top_k}, problem.choices),
      gate_up_(device, kernel_.w,
               {problem.experts, (activation().gated() ? 2 : 1) * problem.width, problem.hidden}),
      down_(device, kernel_.w, {problem.experts, problem.hidden, problem.width}),
      gate_up_bias_(device, DType::bf16,
                    {problem.biases ? problem.experts : 0, gate_up_.elements().view().shape[1]}),
      down_bias_(device, DType::f32, {problem.biases ? problem.experts : 0, problem.hidden}),
      out_(device, problem.out_type, {problem.tokens, problem.hidden}, problem.rows),
      residual_(device, DType::f16, {problem.tokens, problem.hidden}, problem.rows),
      logits_(device, problem.weight_type, {problem.tokens, scored_experts()}, problem.choices),
      map_(device, problem.index_type, {scored_experts()}),
      shared_weights_(device, problem.weight_type, {problem.tokens}) {
  const uint64_t seed = (problem.tokens * 1009 + problem.hidden) * 1009 + problem.width;
  // Gates come out near 2, where SwiGLU bends.
  const Format x_format = Format::parse(problem.x_format);
  Contents x = random_contents(x_format, seed);
  const float shrink = 2 / std::sqrt(static_cast<float>(problem.hidden));
  Pattern& size = x_format.global ? x.global_scale : x_format.scaled ? x.scales : x.elements;
  size = [shrink, whole = size](int64_t row, int64_t column) { return shrink * whole(row, column); };
  x_.fill(x);
  gate_up_.fill(random_contents(kernel_.w, seed + 1));
  down_.fill(random_contents(kernel_.w, seed + 2));
  gate_up_bias_.fill(normal(seed + 3));
  if (problem.nan_expert)
    gate_up_bias_.fill([](int64_t expert, int64_t /*row*/) { return expert == 0 ? NAN : 0; });
  down_bias_.fill(normal(seed + 4, 8));
  if (problem.accumulate || problem.residual == MoeCase::in_place) out_.fill(normal(seed + 5, 8));
  residual_.fill(normal(seed + 7, 8));
  shared_weights_.fill(normal(seed + 8));
  Integers map;
  for (int64_t id = 0; id < scored_experts(); ++id)
    map.push_back(id % 2 == 0 ? -1 : (scored_experts() - id) / 2);
  write_integers(map_, map);
  initial_out_ = out_.image();
  if (problem.packed) {
    packed_gate_up_.emplace(gate_up_.operand(), kernel_.a);
    packed_down_.emplace(down_.operand(), kernel_.a);
  }
  route(problem.spread, seed + 6);
}

Activation MoeRig::activation() const { return {problem_.act, problem_.interleaved, kLimit, kAlpha}; }

Routing MoeRig::routing() const {
  return {.top_k = static_cast<int>(problem_.top_k),
          .scoring = problem_.tokens % 2 == 0 ? Routing::softmax : Routing::sigmoid,
          .renormalize = true};
}

Moe MoeRig::layer() const {
  const auto view_if = [](bool given, const Tensor& tensor) { return given ? View(tensor.view()) : View{}; };
  const Tensor& residual = problem_.residual == MoeCase::apart ? residual_ : out_;
  return {.x = x_.operand(),
          .topk_ids = view_if(!problem_.from_logits, ids_),
          .topk_weights = view_if(!problem_.from_logits, weights_),
          .gate_up = packed_gate_up_ ? packed_gate_up_->operand : Operand(gate_up_.operand()),
          .down = packed_down_ ? packed_down_->operand : Operand(down_.operand()),
          .out = out_.view(),
          .options = {.activations = kernel_.a,
                      .gate_up_bias = view_if(problem_.biases, gate_up_bias_),
                      .down_bias = view_if(problem_.biases, down_bias_),
                      .accumulate = problem_.accumulate,
                      .math = kernel_.math,
                      .act = activation(),
                      .residual = view_if(problem_.residual != MoeCase::no_residual, residual),
                      .expert_map = view_if(problem_.mapped, map_),
                      .shared_experts = problem_.shared,
                      .shared_weights = view_if(problem_.weighs_shared, shared_weights_)},
          .logits = view_if(problem_.from_logits, logits_),
          .routing = problem_.from_logits ? routing() : Routing{}};
}

Context MoeRig::context() const { return context_for(device_, problem_.cap); }

// Fills the router's tensors, and returns its ids, with -1 for those that it skips.
Integers MoeRig::draw_ids(Spread spread, Random& random) const {
  const int64_t experts = scored_experts();
  Integers given(problem_.tokens * problem_.top_k);
  if (problem_.from_logits) {
    logits_.fill([&](int64_t /*token*/, int64_t expert) {
      return random.normal() + (spread == Spread::one_expert && expert == experts - 1 ? 4.0F : 0.0F);
    });
    return given;
  }
  Integers ids;
  for (int64_t& id : given) {
    const bool skipped = spread == Spread::none || (spread == Spread::partial && random.one_in(2));
    id = spread == Spread::one_expert ? experts - 1 : random.below(experts);
    ids.push_back(skipped ? -1 : id);
    if (skipped) id = random.pick<int64_t>({-1, -1, -1, experts, INT32_MIN, INT32_MAX});
  }
  write_integers(ids_, given);
  weights_.fill([&](int64_t token, int64_t slot) {
    return ids[token * problem_.top_k + slot] < 0 ? NAN : random.between(0.2F, 1);
  });
  return ids;
}

void MoeRig::route(Spread spread, uint64_t seed) {
  Random random(seed);
  Integers routed = draw_ids(spread, random);
  Floats routed_weights = weights_.values();
  if (problem_.from_logits) {
    const Floats logits = logits_.values();
    const Dims shape{problem_.tokens, problem_.top_k};
    lowmm::route({logits.data(), DType::f32, {problem_.tokens, scored_experts()}}, routing(),
                 {routed.data(), DType::i64, shape}, {routed_weights.data(), DType::f32, shape});
  }
  const Floats shared_weights = shared_weights_.values();
  Integers ids;
  Floats weights;
  for (int64_t token = 0; token < problem_.tokens; ++token) {
    for (int64_t choice = token * problem_.top_k; choice < (token + 1) * problem_.top_k; ++choice) {
      const int64_t id = routed[choice];
      ids.push_back(!problem_.mapped ? id : id % 2 == 1 ? (scored_experts() - id) / 2 : -1);
      weights.push_back(routed_weights[choice]);
    }
    for (int64_t expert = problem_.experts - problem_.shared; expert < problem_.experts; ++expert) {
      ids.push_back(expert);
      weights.push_back(problem_.weighs_shared ? shared_weights[token] : 1);
    }
  }
  separate_ = expect(ids, weights, false);
  if (device_ == kGpu) fused_ = expect(ids, weights, true);
}

std::vector<MoeRig::Expected> MoeRig::expect(const Integers& ids, const Floats& weights, bool fused) const {
  const int64_t slots = problem_.top_k + problem_.shared;
  const Activation act = activation();
  const int64_t hidden = problem_.hidden;
  const int64_t width = problem_.width;
  const DType between = kernel_.a.scaled ? DType::bf16 : kernel_.a.element;
  const Floats x = x_.operand().format.scaled ? x_.values() : fake_quantized(x_.values(), hidden, kernel_.a);
  const Floats both = products(x, slots, ids, gate_up_, gate_up_bias_.values(), fused ? DType::f32 : between);
  Floats activated(ids.size() * width);
  for (int64_t i = 0; i < std::ssize(activated); ++i) {
    const int64_t gate = act.interleaved ? 2 * i : act.gated() ? i + i / width * width : i;
    const int64_t up = gate + (act.interleaved ? 1 : act.gated() ? width : 0);
    const double value = function_of(act, both[gate]) * up_factor(act, both[up]);
    activated[i] = static_cast<float>(between == DType::f32 ? value : reference::rounded(value, between));
  }
  std::vector<Expected> all;
  for (const Floats& each : with_moved_grids(activated, width, kernel_.a)) {
    all.push_back(combine(
        ids, weights,
        products(fake_quantized(each, width, kernel_.a), 1, ids, down_, down_bias_.values(), between)));
  }
  return all;
}

MoeRig::Expected MoeRig::combine(const Integers& ids, const Floats& weights, const Floats& results) const {
  const int64_t slots = problem_.top_k + problem_.shared;
  const int64_t hidden = problem_.hidden;
  Expected expected{std::vector<double>(problem_.tokens * hidden), std::vector<double>(problem_.tokens)};
  const auto add = [&](const Floats& addend) {
    std::ranges::transform(expected.values, addend, expected.values.begin(), std::plus());
  };
  if (problem_.accumulate) add(out_.values(initial_out_));
  if (problem_.residual != MoeCase::no_residual)
    add(problem_.residual == MoeCase::apart ? residual_.values() : out_.values(initial_out_));
  const auto norm = [hidden](const float* row) { return std::sqrt(dot(row, row, hidden)); };
  for (int64_t choice = 0; choice < std::ssize(ids); ++choice) {
    const int64_t token = choice / slots;
    if (ids[choice] < 0) continue;
    expected.sizes[token] += std::abs(weights[choice]) * norm(&results[choice * hidden]);
    for (int64_t column = 0; column < hidden; ++column)
      expected.values[token * hidden + column] += double{weights[choice]} * results[choice * hidden + column];
  }
  return expected;
}

testing::AssertionResult MoeRig::out_is_right() const {
  const testing::AssertionResult result = out_is(separate_);
  return result || device_ != kGpu ? result : out_is(fused_);
}

testing::AssertionResult MoeRig::out_is(const std::vector<Expected>& any) const {
  const Expected& expected = any.front();
  const Bytes image = out_.image();
  const Floats actual = out_.values(image);
  Mismatches wrong(1);
  for (int64_t token = 0; token < problem_.tokens; ++token) {
    if (std::isnan(expected.sizes[token]) && problem_.nan_expert &&
        std::isnan(actual[token * problem_.hidden]))
      continue;
    const int64_t first = token * problem_.hidden;
    const auto distance = [&](const Expected& from) {
      double squares = 0;
      for (int64_t i = first; i < first + problem_.hidden; ++i)
        squares += std::pow(actual[i] - from.values[i], 2);
      return std::sqrt(squares);
    };
    double error = distance(expected);
    for (const Expected& other : any) error = std::min(error, distance(other));
    double value_squares = 0;
    for (int64_t i = first; i < first + problem_.hidden; ++i)
      value_squares += expected.values[i] * expected.values[i];
    const double narrowing = problem_.out_type == DType::f32 ? 0x1p-22 : 0x1p-8;
    const double bound =
        most_error(kernel_, problem_.out_type) * expected.sizes[token] + narrowing * std::sqrt(value_squares);
    if (std::isnan(error) || error > bound) wrong.add(token, error, bound);
  }
  if (testing::AssertionResult result = wrong.result(problem_.tokens); !result)
    return result << " (each token's error, and its bound)";
  if (!out_.only_elements_written(image)) return testing::AssertionFailure() << "a write beside the output";
  return testing::AssertionSuccess();
}

testing::AssertionResult MoeRig::right_under(const MoePlan* plan) const {
  const Moe call = layer();
  const MoePlan chosen = plan != nullptr ? *plan : lowmm::moe_plan(call, {}, context());
  return labelled(text(problem_) + " | " + chosen.describe(), [&] {
    if (chosen.workspace_bytes() > moe_workspace_bytes(call)) throw std::runtime_error("too much workspace");
    reset_out();
    with_workspace(device_, context(), chosen.workspace_bytes(),
                   [&](const Context& context) { moe(call, context, plan); });
    return out_is(chosen.planned().schedule.find<planning::MoeLaunch>()->route.activates() ? fused_
                                                                                           : separate_);
  });
}

}  // namespace lowmm::test
