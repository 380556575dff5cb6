#include "plan/general_route.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <optional>
#include <set>
#include <utility>

#include "plan/cost_terms.hpp"
#include "plan/k_parts.hpp"
#include "plan/portable_layout.hpp"
#include "plan/rewrite_choices.hpp"
#include "plan/rewrite_chunks.hpp"
#include "plan/rewrite_layout.hpp"
#include "plan/route_costs.hpp"
#include "plan/route_times.hpp"
#include "plan/route_workspace.hpp"
#include "plan/sort_steps.hpp"

namespace lowmm::planning {
namespace {

constexpr int64_t kMostRewrittenK = int64_t{1} << 26;

constexpr int kSortLaunches = 4;

class Router {
 public:
  Router(BackendId backend, const DeviceModel& device, const Search& search)
      : backend_(backend), device_(device), search_(search) {}

  // One for each choice and size of chunk, or under a forced search, for each kernel too.
  Schedules rewrites(const GemmTraits& traits, int64_t room, double rival_us) const {
    Schedules all;
    if (traits.k > kMostRewrittenK) return all;
    for (const RewriteChoice& choice : rewrite_choices(backend_, traits)) {
      const RewriteLaunch whole{choice.a, choice.w, choice.transposes_out, traits.batch, traits.m, traits.n};
      if (!search_.is_exhaustive() && rewrite_us(whole, traits, device_) > rival_us) continue;
      std::set<int64_t, std::greater<>> rooms{room};
      if (search_.is_exhaustive()) {
        rooms.insert(std::min(room, kLeastRoom));
        if (const int64_t bytes = layout_of(whole, traits).workspace.bytes(); bytes < room)
          rooms.insert(bytes * 3 / 4);
      }
      std::set<int64_t> counts;
      for (const int64_t each : rooms) {
        const std::optional<RewriteLaunch> launch = chunked(whole, traits, each);
        if (launch && counts.insert(chunks_of(*launch, traits)).second)
          add_rewrites(*launch, traits, each < kLeastRoom ? room : each, all);
      }
    }
    return all;
  }

  // `needed` says that nothing else takes so long a K.
  Schedules in_parts(const GemmTraits& traits, int64_t room, bool needed) const {
    const int64_t k = part_length(traits, device_, needed);
    if (k == 0) return {};
    PartsLaunch launch{static_cast<int>(ceil_div(traits.k, k)), k};
    WorkspaceLayout own;
    own.take(partial_bytes(traits, launch.parts));
    const int64_t rest = room - round_up(own.bytes(), kWorkspaceAlignment);
    const Schedules lasts = traits.k % k == 0 ? Schedules(1) : any_of(part_of(traits, 1, traits.k % k), rest);
    if (lasts.empty() || traits.k / k < 2) return {};

    Schedules all;
    for (const Schedule& batch : any_of(part_of(traits, traits.k / k, k), rest)) {
      Schedule& schedule = all.emplace_back(Schedule{{{}}, own, step_us(real(own.bytes()), device_)});
      launch.launches = {append_gemm(schedule, own, batch, 1), append_gemm(schedule, own, lasts.front(), 1)};
      schedule.launches.front() = {launch};
      schedule.launches.push_back({ReduceLaunch{launch.parts}});
    }
    return all;
  }

  // Adds a sort to each of the back end's own schedules. Ids may come in any order, which only the device
  // sees, and being ready for that costs idle launches. The estimate has the sort break even at
  // `least_sorted_us`.
  Schedules sorts(const GemmTraits& traits, int64_t room, bool best_only = false) const {
    if (!may_sort(traits)) return {};
    const SortTraits sort = sort_traits_of(traits);
    WorkspaceLayout own;
    own.take(sort.bytes);
    const int64_t rest = room - round_up(sort.bytes, kWorkspaceAlignment);
    const Schedules sorted = tuned(sort.sorted, rest, /*best_only=*/true);
    if (sorted.empty()) return {};
    const double sort_us = kSortLaunches * kRouteCosts.launch_us;
    Schedules all;
    for (const Schedule& in_place : tuned(traits, rest, best_only)) {
      Schedule& schedule = all.emplace_back(Schedule{{{}}, own, sort_us});
      const SortLaunch launch{
          {append_gemm(schedule, own, in_place, 1 - sort_us / kRouteCosts.least_sorted_us),
           append_gemm(schedule, own, sorted.front(), 0)}};
      schedule.launches.front() = {launch};
    }
    return all;
  }

 private:
  // The back end's own that fit, the fastest first. The skinny kernels take some weights that it does not.
  Schedules tuned(const GemmTraits& traits, int64_t room, bool best_only) const {
    const Search search = search_.is_forced() && !best_only ? search_ : Search();
    Schedules all = backend_ == BackendId::hopper ? hopper_schedules(traits, device_, search) : Schedules{};
    // Hopper's estimates give each group all of K.
    for (Schedule& each : all) each.estimate_us /= divides_k(traits) ? real(traits.batch) : 1;
    // A chunk has no residual of its own to give them.
    if (all.empty() && device_.has(BackendId::skinny) && !traits.fusion.has_epilogue()) {
      all = skinny_schedules(traits, device_);
      for (Schedule& each : all)
        each.estimate_us =
            std::max(each.estimate_us,
                     step_us(real(traits.n * core::bytes_of(traits.w.format.element, traits.k)), device_));
    }
    // The portable loop for atoms applies no scales to its tokens.
    const bool portable = backend_ == BackendId::portable && !traits.fusion.has_epilogue() &&
                          !(multiplies_atoms(traits) && traits.a.format.scaled);
    if (all.empty() && portable) all = portable_schedules(traits, device_);
    std::erase_if(all, [&](const Schedule& each) { return each.workspace.bytes() > room; });
    return fastest_first(std::move(all), search.is_forced());
  }

  Schedules any_of(const GemmTraits& traits, int64_t room) const {
    Schedules all = tuned(traits, room, /*best_only=*/false);
    std::ranges::move(rewrites(traits, room, all.empty() ? HUGE_VAL : all.front().estimate_us),
                      std::back_inserter(all));
    return fastest_first(std::move(all), search_.is_forced());
  }

  static Schedules fastest_first(Schedules all, bool keeps_others) {
    std::ranges::stable_sort(all, {}, &Schedule::estimate_us);
    if (!keeps_others && all.size() > 1) all.resize(1);
    return all;
  }

  void add_rewrites(RewriteLaunch launch, const GemmTraits& traits, int64_t room, Schedules& all) const {
    const WorkspaceLayout own = layout_of(launch, traits).workspace;
    std::array<Schedules, 4> gemms;
    std::array<double, 4> counts{};
    for (int shape = 0; shape < 4; ++shape) {
      const auto [chunk, count] = chunk_of(launch, traits, shape);
      counts.at(shape) = count;
      Schedules& found = gemms.at(shape);
      found.resize(1);
      if (count == 0) continue;
      const int64_t rest = room - round_up(own.bytes(), kWorkspaceAlignment);
      found = tuned(chunk, rest, shape > 0);
      std::ranges::move(sorts(chunk, rest, shape > 0), std::back_inserter(found));
      found = fastest_first(std::move(found), shape == 0 && search_.is_exhaustive());
      if (found.empty()) return;
    }
    // An FP32 output shows what split operands drop, so they must gain more than a launch takes.
    const bool coarser = launch.a.terms * launch.w.terms > 1 && traits.out_type == DType::f32;
    const double own_us = rewrite_us(launch, traits, device_) + when(coarser, kRouteCosts.launch_us) +
                          when(!launch.transposes_out, single_stores_us(traits, device_, backend_));
    for (const Schedule& full : gemms.front()) {
      Schedule& schedule = all.emplace_back(Schedule{{{}}, own, own_us});
      for (int shape = 0; shape < 4; ++shape)
        launch.launches.at(shape) =
            append_gemm(schedule, own, shape == 0 ? full : gemms.at(shape).front(), counts.at(shape));
      schedule.launches.front() = {launch};
    }
  }

  BackendId backend_;
  const DeviceModel& device_;
  const Search& search_;
};

}  // namespace

Schedules routed_schedules(BackendId backend, const GemmTraits& traits, const DeviceModel& device,
                           const Search& search, double rival_us) {
  const int64_t room = routed_workspace_bound(backend, traits, device);
  if (has_large_members(traits)) {
    const Schedule others = portable_schedules(traits, device).front();
    Schedule schedule{{{MembersLaunch{}}}};
    schedule.append(others, schedule.workspace.take(room));
    return {schedule};
  }
  if (room == 0) return {};
  const Router router(backend, device, search);
  Schedules all = router.rewrites(traits, room, rival_us);
  std::ranges::move(router.in_parts(traits, room, all.empty() && rival_us == HUGE_VAL),
                    std::back_inserter(all));
  std::ranges::move(router.sorts(traits, room), std::back_inserter(all));
  return all;
}

int append_gemm(Schedule& schedule, WorkspaceLayout own, const Schedule& gemm, double times) {
  schedule.append(gemm, own.take(gemm.workspace.bytes()));
  if (own.bytes() > schedule.workspace.bytes()) schedule.workspace = own;
  schedule.estimate_us += times * gemm.estimate_us;
  return static_cast<int>(gemm.launches.size());
}

}  // namespace lowmm::planning
