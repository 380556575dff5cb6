#include "plan/thin_schedules.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "core/group_table.hpp"
#include "plan/cost_terms.hpp"
#include "plan/general_route.hpp"
#include "plan/hopper_support.hpp"
#include "plan/k_parts.hpp"
#include "plan/portable_layout.hpp"
#include "plan/portable_thin.hpp"
#include "plan/portable_typed.hpp"
#include "plan/rewrite_choices.hpp"
#include "plan/rewrite_layout.hpp"
#include "plan/route_times.hpp"
#include "plan/route_workspace.hpp"

namespace lowmm::planning {
namespace {

constexpr int64_t kMostRows = 256;  // each tile of them reads the other operand again
constexpr int64_t kMostSplitK = 256;
constexpr int64_t kMostSplitBytes = int64_t{8} << 20;

bool lacks_tuned_kernel(const GemmTraits& traits, const DeviceModel& device) {
  return device.has(BackendId::portable) && may_route(traits) && traits.k <= INT32_MAX &&
         !traits.fusion.has_epilogue() && !traits.fusion.gathers && !multiplies_atoms(traits) &&
         !typed_loop_takes(traits, device) &&
         (!device.has(BackendId::hopper) || hopper_routes(traits).empty());
}

// Groups of K have no faster kernel for FP32's accuracy, whatever their rows.
bool has_few_rows(const GemmTraits& traits, bool swap_ab) {
  if (swap_ab && traits.groups_divide_m()) return false;
  return divides_k(traits) || (swap_ab ? traits.n : traits.expected().m) <= kMostRows;
}

class ThinModel {
 public:
  ThinModel(const GemmTraits& traits, const DeviceModel& device, bool swap_ab, bool exact)
      : traits_(traits),
        expected_(traits.expected()),
        device_(device),
        swap_ab_(swap_ab),
        exact_(exact),
        few_(swap_ab ? expected_.n : expected_.m),
        many_(swap_ab ? expected_.m : expected_.n) {}

  // The factors that fill the GPU once or twice, and the powers of two below those.
  std::set<int64_t> splits() const {
    std::set<int64_t> all{1};
    if (traits_.groups_divide_m()) return all;
    const int64_t most = std::min({kMostSplitK, steps(), kMostSplitBytes / partials(1)});
    const int64_t filling = slots() / tiles();
    for (int64_t split_k = 2; split_k <= filling; split_k *= 2) all.insert(split_k);
    all.insert({filling, 2 * slots() / tiles()});
    std::erase_if(all, [&](int64_t split_k) { return split_k != 1 && (split_k == 0 || split_k > most); });
    return all;
  }

  Schedule schedule(int64_t split_k) const {
    Schedule schedule = traits_.groups ? with_group_table(traits_, kThinTile.block_m) : Schedule{};
    // The CTAs of groups of rows are persistent: a grid for the most tiles could be far larger than the work.
    const int64_t ctas = traits_.groups_divide_m()
                             ? slots()
                             : std::min<int64_t>(tiles() * split_k, device_.capped ? slots() : INT32_MAX);
    const int64_t offset = schedule.workspace.take(split_k > 1 ? partials(split_k) : 0);
    schedule.launches.push_back(
        {ThinLaunch{swap_ab_, exact_, static_cast<int>(split_k), static_cast<int>(ctas)}, offset});
    if (split_k > 1) schedule.launches.push_back({ReduceLaunch{static_cast<int>(split_k)}, offset});
    schedule.estimate_us = estimate_us(split_k);
    return schedule;
  }

 private:
  int64_t slots() const { return int64_t{device_.processors} * (device_.capped ? 1 : kThinTile.ctas_per_sm); }
  int64_t steps() const { return ceil_div(expected_.k, kThinTile.depth); }
  int64_t tiles() const {
    return core::capped_product(core::capped_product(expected_.batch, ceil_div(few_, kThinTile.block_m)),
                                ceil_div(many_, kThinTile.block_n));
  }
  int64_t partials(int64_t split_k) const {
    return partial_bytes(traits_, core::capped_product(traits_.batch, split_k));
  }

  double estimate_us(int64_t split_k) const {
    const OperandTraits& many = swap_ab_ ? traits_.a : traits_.w;
    const double elements = kThinTile.block_n * kThinTile.depth;
    const double rows = real(round_up(few_, 8)) / real(ceil_div(few_, kThinTile.block_m));
    const double step_clocks = kRouteCosts.thin_step_clocks +
                               when(!many.aligned, elements * core::element_bytes(many.format.element) /
                                                       kRouteCosts.decodes_per_clock) +
                               (exact_ ? 3 : 1) * rows * elements / mma_rate(DType::f32, device_);
    const int64_t items = tiles() * split_k;
    const double item_steps = real(ceil_div(steps(), split_k));
    const double item_clocks =
        item_steps * step_clocks + rows * kThinTile.block_n / kRouteCosts.outputs_per_clock;
    const double compute_us = us_of_clocks(real(ceil_div(items, device_.processors)) * item_clocks, device_);
    // Each step waits for its loads, and so does the epilogue.
    const double latency_us = real(ceil_div(items, slots())) * (item_steps + 1) * kRouteCosts.load_us;
    const double bytes =
        real(expected_.batch) * real(many_) * real(core::bytes_of(many.format.element, expected_.k));
    return kRouteCosts.launch_us + soft_max({compute_us + latency_us, memory_us(bytes, device_)}) +
           when(traits_.groups.has_value(), kRouteCosts.launch_us) +
           when(split_k > 1, step_us(real(partials(split_k)), device_));
  }

  const GemmTraits& traits_;
  GemmTraits expected_;
  const DeviceModel& device_;
  bool swap_ab_;
  bool exact_;
  int64_t few_;
  int64_t many_;
};

}  // namespace

Schedules thin_schedules(const GemmTraits& traits, const DeviceModel& device) {
  if (!lacks_tuned_kernel(traits, device)) return {};
  const BackendId tuned = device.has(BackendId::hopper) ? BackendId::hopper : BackendId::portable;
  Schedules all;
  for (const bool swap_ab : {false, true}) {
    const auto choice = has_few_rows(traits, swap_ab) ? thin_choice(tuned, traits, swap_ab) : std::nullopt;
    if (!choice) continue;
    const RewriteChoice& rewrites = choice->rewrites;
    const GemmTraits gemm = rewritten(traits, rewrites);
    const ThinModel model(gemm, device, swap_ab, choice->exact);
    for (const int64_t split_k : model.splits()) {
      Schedule& schedule = all.emplace_back(model.schedule(split_k));
      if (rewrites == RewriteChoice{}) continue;
      RewriteLaunch launch{rewrites.a, rewrites.w, false, traits.batch, traits.m, traits.n};
      const WorkspaceLayout own = layout_of(launch, traits).workspace;
      Schedule routed{{{}}, own, rewrite_us(launch, traits, device)};
      launch.launches.front() = append_gemm(routed, own, schedule, 1);
      routed.launches.front() = {launch};
      schedule = std::move(routed);
    }
  }
  const int64_t room = thin_workspace_bound(traits, device);
  std::erase_if(all, [&](const Schedule& each) { return each.workspace.bytes() > room; });
  return all;
}

int64_t thin_workspace_bound(const GemmTraits& traits, const DeviceModel& device) {
  // Some of Hopper's own conversions start only past a small M.
  GemmTraits small = traits;
  small.m = std::min<int64_t>(traits.m, kSmallM);
  if (!lacks_tuned_kernel(small, device) && !lacks_tuned_kernel(traits, device)) return 0;
  const auto copy_bytes = [&](Rewrite a, Rewrite w, int64_t m) {
    return layout_of({a, w, false, traits.batch, m, traits.n}, traits).workspace.bytes();
  };
  const int64_t tokens = copy_bytes({Rewrite::fp32, false, traits.a.shared}, {},
                                    traits.groups ? traits.m : std::min(traits.m, kMostRows));
  const int64_t weights =
      has_few_rows(traits, /*swap_ab=*/true) ? copy_bytes({}, {Rewrite::fp32, false, traits.w.shared}, 0) : 0;
  const int64_t partials =
      traits.groups_divide_m() ? 0 : partial_bytes(traits, core::capped_product(traits.batch, kMostSplitK));
  const int64_t rest = (traits.groups ? (traits.batch + 1) * int64_t{sizeof(core::GroupEntry)} : 0) +
                       std::min(partials, kMostSplitBytes) + 2 * int64_t{kWorkspaceAlignment};
  return std::min(core::capped_sum(std::max(tokens, weights), rest), routed_workspace_limit(traits));
}

}  // namespace lowmm::planning
