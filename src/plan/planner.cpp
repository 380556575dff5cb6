#include "plan/planner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "lowmm/error.hpp"
#include "plan/conv_schedules.hpp"

namespace lowmm::planning {
namespace {

Schedules listed(const Request& request, const Search& search) {
  return std::visit([&](const auto& traits) { return schedules(traits, request.device, search); },
                    request.traits);
}

}  // namespace

Schedule choose(const Request& request, std::string_view force) {
  const Search search(force);
  Schedules all = listed(request, search);
  if (all.empty()) {
    throw Error(Error::value, "plan",
                fmt::format("'{}' matches no plan that is legal for this problem, such as '{}'", force,
                            describe(choose(request))));
  }
  const auto fits = [&](const Schedule& schedule) { return schedule.workspace_bytes() <= request.room; };
  if (!search.is_exhaustive() && !fits(all.front())) {
    Schedules others = listed(request, Search::all());
    if (const auto found = std::ranges::find_if(others, fits); found != others.end())
      return std::move(*found);
  }
  // A plan's words may all be among those of one on the general route.
  if (search.is_forced()) {
    const auto same = std::ranges::find(all, force, describe);
    if (same != all.end()) return std::move(*same);
  }
  // A GEMM's back end can also be a later word of a convolution's plan.
  const auto named =
      std::ranges::find_if(all, [&](const Schedule& schedule) { return search.names(schedule); });
  const bool prefers_named = std::holds_alternative<ConvTraits>(request.traits) && named != all.end();
  return std::move(prefers_named ? *named : all.front());
}

Schedules candidates(const Request& request) {
  Schedules all = listed(request, Search::all());
  Schedule choice = choose(request);
  // The list may hold the choice with another fallback, which its description leaves out.
  std::erase_if(all, [text = describe(choice)](const Schedule& each) { return describe(each) == text; });
  all.insert(all.begin(), std::move(choice));
  return all;
}

}  // namespace lowmm::planning
