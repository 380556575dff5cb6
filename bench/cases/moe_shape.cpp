#include "cases/moe_shape.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/random.hpp"
#include "errors.hpp"

namespace lowmm::bench {
namespace {

constexpr int64_t kMostChoices = 1 << 30;

std::vector<int32_t> even_routing(const MoeShape& shape, uint64_t seed) {
  std::vector<int32_t> order(shape.experts);
  std::iota(order.begin(), order.end(), 0);
  std::vector<int32_t> ids(shape.tokens * shape.top_k);
  for (int64_t choice = 0; choice < std::ssize(ids); ++choice) {
    const int64_t slot = choice % shape.top_k;
    std::swap(order[slot], order[slot + random_bits(seed, choice) % (shape.experts - slot)]);
    ids[choice] = order[slot];
  }
  return ids;
}

// Each expert arrives after an exponential time whose rate is its weight, so the first to arrive are a
// weighted draw without replacement. Groups are admitted as their first experts arrive.
std::vector<int32_t> weighted_routing(const MoeShape& shape, uint64_t seed) {
  std::vector<double> mean_times;
  for (const int32_t place : shuffled(shape.experts, shape.experts, ~seed))
    mean_times.push_back(std::pow(place + 1, shape.skew));
  std::vector<std::pair<double, int32_t>> arrivals(shape.experts);
  std::vector<int32_t> ids;
  for (int64_t token = 0; token < shape.tokens; ++token) {
    for (int32_t id = 0; id < shape.experts; ++id) {
      const auto bits = static_cast<double>(random_bits(seed, token * shape.experts + id) >> 12);
      arrivals[id] = {-std::log((bits + 0.5) * 0x1p-52) * mean_times[id], id};
    }
    std::ranges::sort(arrivals);
    std::vector<int64_t> admitted;
    for (size_t i = 0; std::ssize(ids) < (token + 1) * shape.top_k; ++i) {
      const int64_t group = arrivals[i].second / (shape.experts / shape.groups);
      if (std::ranges::find(admitted, group) == admitted.end()) {
        if (std::ssize(admitted) == shape.top_groups) continue;
        admitted.push_back(group);
      }
      ids.push_back(arrivals[i].second);
    }
  }
  return ids;
}

}  // namespace

std::vector<int32_t> shuffled(int64_t count, int64_t run, uint64_t seed) {
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 1; i < count; ++i)
    std::swap(order[i], order[i - i % run + random_bits(seed, i) % (i % run + 1)]);
  return order;
}

std::string MoeShape::label() const {
  std::string text = fmt::format("{}e_top{}_{}x{}x{}", experts, top_k, tokens, hidden, intermediate);
  if (scoring) text += fmt::format("_{}", kScoringNames[*scoring]);
  if (groups > 1 || top_groups > 1) text += fmt::format("_groups{}of{}", top_groups, groups);
  if (act.kind != Activation::silu_mul) text += fmt::format("_{}", act.name());
  if (act.interleaved) text += "_interleaved";
  if (biases) text += "_bias";
  if (residual) text += "_residual";
  if (shared_experts > 0) text += fmt::format("_shared{}", shared_experts);
  if (ranks > 1) text += fmt::format("_ep{}", ranks);
  if (skew > 0) text += fmt::format("_skew{}", skew);
  return text;
}

Shape MoeShape::gemm_shape() const {
  return {ceil_div(tokens * top_k, ranks) + tokens * shared_experts, up_rows() + intermediate, hidden};
}

void MoeShape::require_sensible() const {
  const auto refuse = [this](const std::string& cause) {
    throw BadInput(fmt::format("layer {}: {}", label(), cause));
  };
  if (experts > kMaxExperts - shared_experts)
    refuse(fmt::format("the most experts in a layer is {}", kMaxExperts));
  if (top_k > experts) refuse("top-k is more than the experts");
  if (scoring && top_k > kMaxRoutedTopK)
    refuse(fmt::format("routing from logits takes a top-k of at most {}", kMaxRoutedTopK));
  if (!groups_fit()) {
    refuse(
        "--route-groups must divide the experts into groups of 2 or more, and --top-groups of those must "
        "hold top-k experts");
  }
  if (experts % ranks != 0) refuse(fmt::format("--ep {} does not divide its {} experts", ranks, experts));
  if (act.interleaved && !act.gated()) refuse(fmt::format("{} has no gate to interleave", act.name()));
  if (tokens > kMostChoices / (top_k + shared_experts) || hidden > kMostChoices ||
      intermediate > kMostChoices)
    refuse("its byte count overflows");
  require_countable({tokens * (top_k + shared_experts), 3 * intermediate, hidden, experts + shared_experts});
}

std::vector<int32_t> MoeShape::routing(uint64_t seed) const {
  return skew == 0 && groups == 1 ? even_routing(*this, seed) : weighted_routing(*this, seed);
}

}  // namespace lowmm::bench
