// route(), against the rules in FP64.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "support/call.hpp"
#include "support/random.hpp"
#include "support/suite.hpp"
#include "support/tensor.hpp"

namespace lowmm::test {
namespace {

struct Routed {
  std::vector<int> ids;
  std::vector<float> weights;
};

// The greatest first, and of equal ones the first.
std::vector<int> best_of(const std::vector<double>& keys, int count) {
  std::vector<int> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int index) { return keys[index]; });
  order.resize(count);
  return order;
}

void drop_worst_groups(std::vector<double>& keys, const Routing& routing, bool biased) {
  const auto size = std::ssize(keys) / routing.groups;
  std::vector<double> groups;
  for (auto first = keys.begin(); first != keys.end(); first += size) {
    std::vector<double> own(first, first + size);
    std::ranges::sort(own, std::greater());
    groups.push_back(biased && size > 1 ? own[0] + own[1] : own[0]);
  }
  const std::vector<int> kept = best_of(groups, routing.top_groups);
  for (int expert = 0; expert < std::ssize(keys); ++expert) {
    if (std::ranges::count(kept, expert / size) == 0) keys[expert] = -INFINITY;
  }
}

void expect_token(std::span<const float> logits, const std::vector<float>& bias, const Routing& routing,
                  Routed& out) {
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit);
  std::vector<double> scores;
  std::vector<double> keys;
  for (const double logit : logits) {
    scores.push_back(routing.scoring == Routing::softmax   ? std::exp(logit) / sum
                     : routing.scoring == Routing::sigmoid ? 1 / (1 + std::exp(-logit))
                                                           : logit);
    keys.push_back(scores.back() + (bias.empty() ? 0 : bias[keys.size()]));
  }
  drop_worst_groups(keys, routing, !bias.empty());
  const std::vector<int> ids = best_of(keys, routing.top_k);
  const bool late = routing.scoring == Routing::topk_softmax;
  const auto term = [&](int id) { return late ? std::exp(scores[id]) : scores[id]; };
  double total = 0;
  for (const int id : ids) total += term(id);
  for (const int id : ids) {
    out.ids.push_back(id);
    out.weights.push_back(
        static_cast<float>(term(id) / (late || routing.renormalize ? total : 1) * routing.scale));
  }
}

class Route : public DeviceTest {
 protected:
  static Routed run(const Tensor& logits, const Routing& routing, int cap = 0) {
    const Dims shape{logits.rows(), routing.top_k};
    const Tensor ids(GetParam(), DType::i32, shape, {.exact = true});
    const Tensor weights(GetParam(), DType::f32, shape, {.pad = 3});
    with_workspace(GetParam(), context_for(GetParam(), cap), 0, [&](const Context& context) {
      route(logits.view(), routing, ids.view(), weights.view(), context);
    });
    EXPECT_TRUE(weights.only_elements_written(weights.image()));
    Routed routed{std::vector<int>(shape[0] * shape[1]), weights.values()};
    std::memcpy(routed.ids.data(), ids.image().data(), routed.ids.size() * sizeof(int));
    return routed;
  }

  static Tensor matrix(const std::vector<std::vector<float>>& rows) {
    Tensor tensor(GetParam(), DType::f32, {std::ssize(rows), std::ssize(rows[0])});
    tensor.fill([&](int64_t row, int64_t column) { return rows[row][column]; });
    return tensor;
  }
};

// Logits of 16 bits tie often.
TEST_P(Route, FollowsEveryRule) {
  Random random(3);
  for (int draw = 0; draw < (quick() ? 20 : 150) && !failed_enough(); ++draw) {
    Routing routing{.scoring = random.pick({Routing::softmax, Routing::sigmoid, Routing::topk_softmax}),
                    .renormalize = random.one_in(2),
                    .groups = random.pick({1, 1, 2, 3, 8, 32}),
                    .scale = random.pick({1.0F, 2.5F})};
    const int64_t size =
        2 + random.below(draw == 0 ? kMaxExperts / routing.groups - 2
                                   : random.pick({3, 40, 300}) / (routing.groups > 3 ? 3 : 1));
    const int64_t experts = size * routing.groups;
    routing.top_groups = 1 + static_cast<int>(random.below(routing.groups));
    routing.top_k = 1 + static_cast<int>(
                            random.below(std::min<int64_t>(size * routing.top_groups, random.pick({8, 32}))));
    const Tensor logits(GetParam(), random.pick({DType::f32, DType::bf16, DType::f16}),
                        {1 + random.below(20), experts}, {.offset = 1, .transposed = random.one_in(4)});
    logits.fill(normal(draw, 2));
    const Tensor bias(GetParam(), DType::f32, {random.one_in(2) ? experts : 0});
    bias.fill(normal(draw + 1000, 0.2F));
    if (bias.columns() > 0) routing.bias = bias.view();

    Routed expected;
    const std::vector<float> values = logits.values();
    for (int64_t token = 0; token < logits.rows(); ++token)
      expect_token(std::span(values).subspan(token * experts, experts), bias.values(), routing, expected);
    const Routed actual = run(logits, routing, static_cast<int>(random.below(3)));
    EXPECT_EQ(actual.ids, expected.ids) << "draw " << draw;
    EXPECT_TRUE(same_values(actual.weights, expected.weights, routing.top_k, 2e-5)) << "draw " << draw;
  }
}

TEST_P(Route, TheLowerIdWinsATie) {
  const Tensor logits = matrix({{1, 2, 2, 0, 2, 1}, {-0.0F, 0, -0.0F, 0, 0, 0}});
  EXPECT_EQ(run(logits, {.top_k = 4}).ids, (std::vector{1, 2, 4, 0, 0, 1, 2, 3}));
  EXPECT_EQ(run(logits, {.top_k = 2, .groups = 3, .top_groups = 1}).ids, (std::vector{1, 0, 0, 1}));
}

TEST_P(Route, NanAndInfinitiesGiveDistinctIdsAndHarmNoOtherToken) {
  const Tensor logits = matrix({{0, 1, NAN, 2}, {-INFINITY, -INFINITY, 3, -INFINITY}, {0, 100, 0, 100}});
  for (const Routing::Scoring scoring : {Routing::softmax, Routing::sigmoid, Routing::topk_softmax}) {
    const Routed routed = run(logits, {.top_k = 2, .scoring = scoring, .renormalize = true});
    EXPECT_EQ(routed.ids, (std::vector{2, 3, 2, 0, 1, 3}));
    EXPECT_TRUE(same_values(routed.weights, {NAN, NAN, 1, 0, 0.5F, 0.5F}, 2, 1e-6));
  }
}

TEST_P(Route, RefusesBadArgumentsByName) {
  struct Call {
    View logits;
    Routing routing;
    MutableView ids;
    MutableView weights;
  };
  const Tensor logits(GetParam(), DType::f32, {3, 8});
  const Tensor bias(GetParam(), DType::f32, {8});
  const Tensor ids(GetParam(), DType::i64, {3, 2});
  const Tensor weights(GetParam(), DType::bf16, {3, 2});
  const auto refused = [&](std::string_view name, std::string_view words,
                           const std::function<void(Call&)>& spoil) {
    Call call{logits.view(), {.top_k = 2, .bias = bias.view()}, ids.view(), weights.view()};
    spoil(call);
    EXPECT_TRUE(refuses([&] { route(call.logits, call.routing, call.ids, call.weights); }, name, words));
  };
  refused("logits", "[T, E]", [](Call& c) { c.logits.shape = {24}; });
  refused("logits", "from 1 to 8192", [](Call& c) { c.logits.shape = {3, 0}; });
  refused("top_k", "the 8 experts", [](Call& c) { c.routing.top_k = 9; });
  refused("top_k", "is 0", [](Call& c) { c.routing.top_k = 0; });
  refused("groups", "divide the 8", [](Call& c) { c.routing.groups = 3; });
  refused("groups", "two experts", [](Call& c) { c.routing.groups = 8; });
  refused("top_groups", "from 1 to 1", [](Call& c) { c.routing.top_groups = 2; });
  refused("routing.bias", "E = 8", [](Call& c) { c.routing.bias.shape = {7}; });
  refused("scale", "finite", [](Call& c) { c.routing.scale = NAN; });
  refused("topk_ids", "[3, 2]", [](Call& c) { c.ids.shape = {3, 1}; });
  refused("topk_weights", "that of topk_ids", [](Call& c) { c.weights.shape = {2, 2}; });
  refused("topk_weights", "overlaps", [](Call& c) { c.weights.data = c.ids.data; });
  EXPECT_TRUE(ids.untouched() && weights.untouched());
}

LOWMM_ON_EVERY_DEVICE(Route);

}  // namespace
}  // namespace lowmm::test
