#include "cases/plans.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "cases/selection.hpp"
#include "cases/shapes.hpp"
#include "cases/words.hpp"
#include "errors.hpp"
#include "lowmm/error.hpp"

namespace lowmm::bench {
namespace {

std::string backend_of(const auto& plan) {
  const std::string text = plan.describe();
  return text.substr(0, text.find(' '));
}

// The plans worth a sweep: those of the fastest kind of back end that serves the problem.
template <class Plan>
std::vector<Plan> candidates(std::vector<Plan> all, std::string_view provider) {
  if (provider != kOurProvider) {
    std::erase_if(all, [&](const Plan& plan) { return backend_of(plan) != provider; });
    return all;
  }
  // Each of a layer's later GEMMs follows a "|".
  const auto uses = [](const Plan& plan, const std::string& backend) {
    return backend_of(plan) == backend || plan.describe().find("| " + backend) != std::string::npos;
  };
  std::erase_if(all, [&](const Plan& plan) { return uses(plan, "naive") || uses(plan, "reference"); });
  const auto is_portable = [&](const Plan& plan) { return uses(plan, "portable"); };
  if (!std::ranges::all_of(all, is_portable)) std::erase_if(all, is_portable);
  return all;
}

void require_well_formed(const std::string& text, std::span<const Backend> known) {
  std::vector<std::string> words = split(text, ' ');
  std::erase(words, "");
  if (words.empty()) throw BadInput("--plan: is empty");
  for (const std::string& word : words) {
    if (word.starts_with('=') || word.ends_with('=') || std::ranges::count(word, '=') > 1) {
      throw BadInput(fmt::format("--plan '{}': '{}' is not of the form key=value", text, word));
    }
  }
  if (words[0].find('=') == std::string::npos &&
      std::ranges::find(known, words[0], &Backend::name) == known.end()) {
    throw BadInput(
        fmt::format("--plan '{}': must be auto, all or all:N, or start with a setting or one of {}", text,
                    names_of(known, &Backend::name)));
  }
}

}  // namespace

PlanRequests::Request PlanRequests::parse(const std::string& text, std::span<const Backend> known) {
  if (text == "auto") return {Request::automatic};
  if (text == "all") return {Request::all};
  if (text.starts_with("all:")) return {Request::all, "", parse_size(text.substr(4), "--plan all:N")};
  require_well_formed(text, known);
  return {Request::forced, text};
}

PlanRequests::PlanRequests(const std::vector<std::string>& texts, std::span<const Backend> known) {
  for (const std::string& text : texts) requests_.push_back(parse(text, known));
  if (requests_.empty()) requests_.push_back({Request::automatic});
  // The planner's own choice goes first, so that its row says so when a forced plan is the same.
  std::ranges::stable_partition(requests_, [](const Request& one) { return one.kind == Request::automatic; });
}

bool PlanRequests::forces_any() const { return requests_.back().kind != Request::automatic; }

bool PlanRequests::is_sweep() const {
  constexpr int64_t kFew = 4;
  int64_t count = 0;
  for (const Request& request : requests_) {
    count += request.kind == Request::all ? std::min(request.most, kFew + 1) : 1;
  }
  return count > kFew;
}

template <class Best, class Every>
auto PlanRequests::resolve_with(std::string_view provider, const Best& best, const Every& every) {
  using Plan = decltype(best(""));
  std::vector<BasicChosenPlan<Plan>> chosen;
  std::set<std::string> seen;
  const auto add = [&](const Plan& plan, bool forced) {
    if (seen.insert(plan.describe()).second) chosen.push_back({plan, plan.describe(), forced});
  };
  for (Request& request : requests_) {
    if (request.kind == Request::all) {
      const std::vector<Plan> all = candidates(every(), provider);
      for (int64_t i = 0; i < std::min<int64_t>(std::ssize(all), request.most); ++i) add(all[i], true);
      continue;
    }
    const bool forced = request.kind == Request::forced;
    std::string force = request.text;
    if (provider != kOurProvider && !force.starts_with(provider)) {
      force = fmt::format("{}{}{}", provider, forced ? " " : "", force);
    }
    try {
      add(best(force), forced);
      request.was_legal = true;
    } catch (const Error& error) {
      if (force.empty()) throw;  // every valid problem has a plan
      if (forced) request.why_illegal = error.what();
      if (seen.insert(force).second) chosen.push_back({std::nullopt, force, forced, error.what()});
    }
  }
  return chosen;
}

std::vector<ChosenPlan> PlanRequests::resolve(const Gemm& problem, std::string_view provider,
                                              const Context& context) {
  return resolve_with(
      provider, [&](std::string_view force) { return plan(problem, force, context); },
      [&] { return plans(problem, context); });
}

std::vector<BasicChosenPlan<Conv3dPlan>> PlanRequests::resolve(const Conv3d& problem,
                                                               std::string_view provider,
                                                               const Context& context) {
  return resolve_with(
      provider, [&](std::string_view force) { return conv3d_plan(problem, force, context); },
      [&] { return conv3d_plans(problem, context); });
}

std::vector<BasicChosenPlan<GroupedPlan>> PlanRequests::resolve(const GroupedGemm& problem,
                                                                std::string_view provider,
                                                                const Context& context) {
  return resolve_with(
      provider, [&](std::string_view force) { return grouped_plan(problem, force, context); },
      [&] { return grouped_plans(problem, context); });
}

std::vector<BasicChosenPlan<GroupedPlan>> PlanRequests::resolve(std::span<const Gemm> problem,
                                                                std::string_view provider,
                                                                const Context& context) {
  return resolve_with(
      provider, [&](std::string_view force) { return grouped_plan(problem, force, context); },
      [&] { return grouped_plans(problem, context); });
}

std::vector<BasicChosenPlan<MoePlan>> PlanRequests::resolve(const Moe& problem, std::string_view provider,
                                                            const Context& context) {
  return resolve_with(
      provider, [&](std::string_view force) { return moe_plan(problem, force, context); },
      [&] { return moe_plans(problem, context); });
}

std::string LayerPlan::describe() const {
  std::string text;
  for (const Plan& call : calls) text.append(text.empty() ? "" : " | ").append(call.describe());
  return text;
}

std::vector<BasicChosenPlan<LayerPlan>> PlanRequests::resolve(const LayerCalls& calls,
                                                              std::string_view provider,
                                                              const Context& context) {
  const auto best = [&](std::string_view force) {
    LayerPlan layer;
    for (const Linear& call : calls.linears) layer.calls.push_back(linear_plan(call, force, context));
    if (calls.experts) layer.calls.push_back(moe_plan(*calls.experts, force, context));
    return layer;
  };
  const auto every = [&] {
    std::vector<std::vector<Plan>> of_calls;
    for (const Linear& call : calls.linears)
      of_calls.push_back(candidates(linear_plans(call, context), provider));
    if (calls.experts) of_calls.push_back(candidates(moe_plans(*calls.experts, context), provider));
    std::vector<LayerPlan> layers;
    for (const std::vector<Plan>& plans : by_rank(of_calls)) layers.push_back({plans});
    return layers;
  };
  return resolve_with(provider, best, every);
}

void PlanRequests::require_each_legal_somewhere() const {
  for (const Request& request : requests_) {
    if (!request.was_legal && !request.why_illegal.empty()) {
      throw BadInput(fmt::format("--plan '{}' is legal in no case ({})", request.text, request.why_illegal));
    }
  }
}

}  // namespace lowmm::bench
