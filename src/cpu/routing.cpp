// Routing on the CPU, a token at a time.
#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu/grouped.hpp"
#include "cpu/threads.hpp"

namespace lowmm::cpu {
namespace {

using core::RoutingRule;

// The first of the greatest, which then drops out.
int take_best(std::vector<uint32_t>& ranks) {
  const auto best = std::ranges::max_element(ranks);
  *best = RoutingRule::kExcluded;
  return static_cast<int>(best - ranks.begin());
}

void exclude_groups(const RoutingRule& rule, std::vector<uint32_t>& ranks) {
  std::vector<uint32_t> groups;
  for (auto first = ranks.begin(); first != ranks.end(); first += rule.group_size) {
    std::vector<uint32_t> own(first, first + rule.group_size);
    const uint32_t best = std::exchange(*std::ranges::max_element(own), RoutingRule::kExcluded);
    groups.push_back(rule.group_rank(best, std::ranges::max(own)));
  }
  for (int kept = 0; kept < rule.top_groups; ++kept) take_best(groups);
  for (int expert = 0; expert < rule.experts; ++expert) {
    if (groups[expert / rule.group_size] != RoutingRule::kExcluded) ranks[expert] = RoutingRule::kExcluded;
  }
}

void route_token(const core::RouteProblem& problem, int token) {
  const RoutingRule& rule = problem.rule;
  const auto value = [](const core::Array& array, int row, int expert) {
    return core::load(array.data, array.type, array.index(0, row, expert));
  };
  std::vector<float> scores(rule.experts);
  std::vector<uint32_t> ranks(rule.experts);
  for (int expert = 0; expert < rule.experts; ++expert)
    ranks[expert] = RoutingRule::rank(scores[expert] = value(rule.logits, token, expert));
  const float greatest = RoutingRule::key(std::ranges::max(ranks));
  float sum = 0;
  for (const float logit : scores) sum += RoutingRule::exp(logit - greatest);
  for (int expert = 0; expert < rule.experts; ++expert) {
    scores[expert] = rule.score(scores[expert], greatest, sum);
    if (rule.bias.present()) ranks[expert] = RoutingRule::rank(scores[expert] + value(rule.bias, 0, expert));
  }
  if (rule.top_groups < rule.groups) exclude_groups(rule, ranks);

  std::vector<float> terms;
  for (int slot = 0; slot < rule.top_k; ++slot) {
    const int id = take_best(ranks);
    problem.set_id(token, slot, id);
    terms.push_back(scores[id]);
  }
  const float best = std::ranges::max(terms, {}, RoutingRule::rank);
  for (float& term : terms) term = rule.term(term, best);
  const float total = std::accumulate(terms.begin(), terms.end(), 0.0F);
  const core::MutableArray& weights = problem.weights;
  for (int slot = 0; slot < rule.top_k; ++slot)
    core::store(weights.data, weights.type, weights.index(0, token, slot), rule.weight(terms[slot], total));
}

}  // namespace

void route(const core::RouteProblem& problem, int threads) {
  const Grid tokens({.rows = problem.rule.tokens, .columns = problem.rule.experts}, 1, 1, 0);
  for_each_block(threads, tokens,
                 [&](const Block& token) { route_token(problem, static_cast<int>(token.row)); });
}

}  // namespace lowmm::cpu
