// The meaning of --plan.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lowmm/conv.hpp"
#include "lowmm/gemm.hpp"
#include "lowmm/linear.hpp"
#include "lowmm/moe.hpp"

namespace lowmm::bench {

template <class AnyPlan>
struct BasicChosenPlan {
  std::optional<AnyPlan> plan;
  std::string text;  // the plan's own, or the request if it is illegal
  bool forced = false;
  std::string why_illegal{};
};
using ChosenPlan = BasicChosenPlan<Plan>;

struct LayerCalls {
  std::span<const Linear> linears;
  std::optional<Moe> experts;
};

// A plan for each of a layer's calls. That of its experts is the last.
struct LayerPlan {
  std::vector<Plan> calls;

  std::string describe() const;  // with "|" between them
};

class PlanRequests {
 public:
  // Throws BadInput for a malformed text.
  explicit PlanRequests(const std::vector<std::string>& texts, std::span<const Backend> known = backends());

  bool forces_any() const;
  bool is_sweep() const;  // it may give many plans

  // Each distinct plan once. A provider other than "lowmm" keeps to the back end of its name.
  std::vector<ChosenPlan> resolve(const Gemm& problem, std::string_view provider, const Context& context);
  std::vector<BasicChosenPlan<Conv3dPlan>> resolve(const Conv3d& problem, std::string_view provider,
                                                   const Context& context);
  std::vector<BasicChosenPlan<GroupedPlan>> resolve(const GroupedGemm& problem, std::string_view provider,
                                                    const Context& context);
  std::vector<BasicChosenPlan<GroupedPlan>> resolve(std::span<const Gemm> problem, std::string_view provider,
                                                    const Context& context);
  std::vector<BasicChosenPlan<MoePlan>> resolve(const Moe& problem, std::string_view provider,
                                                const Context& context);
  // A request holds for every call. Under `all`, plan i has each call's i-th plan, or else its first.
  std::vector<BasicChosenPlan<LayerPlan>> resolve(const LayerCalls& calls, std::string_view provider,
                                                  const Context& context);

  // Throws BadInput for a request that resolve() tried and never found legal.
  void require_each_legal_somewhere() const;

 private:
  struct Request {
    enum Kind : uint8_t { automatic, forced, all } kind;
    std::string text{};
    int64_t most = INT64_MAX;
    bool was_legal = false;
    std::string why_illegal{};
  };

  static Request parse(const std::string& text, std::span<const Backend> known);

  // `best(force)` gives one plan of a problem, and `every()` all of them.
  template <class Best, class Every>
  auto resolve_with(std::string_view provider, const Best& best, const Every& every);

  std::vector<Request> requests_;
};

}  // namespace lowmm::bench
