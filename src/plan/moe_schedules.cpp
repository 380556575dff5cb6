#include "plan/moe_schedules.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <span>
#include <utility>

#include "plan/cost_terms.hpp"
#include "plan/expert_schedules.hpp"

namespace lowmm::planning {
namespace {

// Once the rows pass both of these, only the route with the fewest copies of them is listed.
constexpr int64_t kMostCopiedBytes = int64_t{256} << 20;
constexpr double kMostCopiedGroupRows = 64;

constexpr int64_t kMostRowsReadOnce = 16;  // of an expert on average, so that one tile reads its weights

// In the order of the workspace that they need.
constexpr std::array kGroupedRoutes{MoeRoute::gathered, MoeRoute::activated, MoeRoute::separate};

struct Gemms {
  Schedules gate_up;
  Schedules down;

  bool empty() const { return gate_up.empty() || down.empty(); }
};

Gemms gemms_of(const MoeTraits& traits, MoeRoute route, const DeviceModel& device, const Search& search) {
  const auto [first, second] = search.halves();
  if (route.is_skinny()) {
    return {expert_schedules(traits, route, /*first=*/true, device, first),
            expert_schedules(traits, route, /*first=*/false, device, second)};
  }
  Gemms gemms{schedules(gate_up_of(traits, route), device, first), {}};
  if (gemms.gate_up.empty()) return gemms;
  const GemmTraits down = down_of(traits, route);
  gemms.down = route.activates() ? schedules_on(BackendId::hopper, down, device, second)
                                 : schedules(down, device, second);
  return gemms;
}

// The steps between the GEMMs read and write each row once.
Overhead overhead_of(const MoeTraits& traits, const MoeSteps& steps, MoeRoute route) {
  if (route.is_skinny()) return {};
  const GemmTraits& gemm = traits.gate_up;
  const double rows = real(std::min(gemm.m, gemm.groups.value_or(GroupTraits{}).expected_size * gemm.batch));
  const int64_t gathered = route.gathers() ? 0 : 2 * core::bytes_of(gemm.a.format.element, gemm.k);
  const int64_t activated = core::bytes_of(gemm.out_type, route.activates() ? traits.down.k : gemm.n) +
                            core::bytes_of(traits.down.a.format.element, traits.down.k);
  return {.steps = when(steps.activate.has_value()),
          .bytes = rows * real(gathered + (steps.activate ? activated : 0))};
}

Schedule layer_of(const MoeTraits& traits, const MoeSteps& steps, MoeRoute route, const Schedule& gate_up,
                  const Schedule& down, const DeviceModel& device) {
  Schedule layer{.launches = {}, .estimate_us = gate_up.estimate_us + steps.parts() * down.estimate_us};
  layer.add(overhead_of(traits, steps, route), device);
  layer.workspace.take(steps.bytes);
  // The steps use the rest of the workspace in turn.
  const int64_t scratch = layer.workspace.take(std::max(
      {route.is_skinny() ? 0 : traits.quantizer_bytes, gate_up.workspace.bytes(), down.workspace.bytes()}));
  const auto add = [&](MoeLaunch::Step step, int part = 0) {
    layer.launches.push_back({MoeLaunch{step, route, part}, scratch});
  };
  if (steps.route) add(MoeLaunch::route_tokens);
  if (steps.quantize_tokens) add(MoeLaunch::quantize_tokens);
  if (!route.is_skinny()) add(MoeLaunch::gather);
  add(MoeLaunch::gate_up);
  layer.append(gate_up, scratch);
  if (steps.activate) add(MoeLaunch::activate);
  if (steps.quantize_rows) add(MoeLaunch::quantize_rows);
  for (int part = 0; part < steps.parts(); ++part) {
    add(MoeLaunch::down, part);
    layer.append(down, scratch);
    if (route.kind != MoeRoute::skinny_combined) add(MoeLaunch::combine, part);
  }
  for (Launch& launch : layer.launches) {
    if (auto* gemm = std::get_if<HopperLaunch>(&launch.kind))
      gemm->evict_first = traits.gate_up.groups.value_or(GroupTraits{}).expected_size <= kMostRowsReadOnce;
  }
  return layer;
}

Schedules layers_of(const MoeTraits& traits, MoeRoute route, const DeviceModel& device,
                    const Search& search) {
  const Gemms gemms = gemms_of(traits, route, device, search);
  if (gemms.empty()) return {};
  const MoeSteps steps = traits.steps(route);
  Schedules all;
  const auto add = [&](const Schedule& gate_up, const Schedule& down) {
    all.push_back(layer_of(traits, steps, route, gate_up, down, device));
  };
  add(gemms.gate_up.front(), gemms.down.front());
  if (!search.is_exhaustive()) return all;
  for (const Schedule& each : std::span(gemms.gate_up).subspan(1)) add(each, gemms.down.front());
  for (const Schedule& each : std::span(gemms.down).subspan(1)) add(gemms.gate_up.front(), each);
  if (route.kind != MoeRoute::separate) return all;
  // Where both GEMMs need much workspace, none of those needs little.
  const auto [first, second] = search.halves();
  const Schedules portable = schedules_on(BackendId::portable, traits.gate_up, device, first);
  if (portable.empty() || portable.front() == gemms.gate_up.front()) return all;
  for (const Schedule& each : schedules_on(BackendId::portable, traits.down, device, second)) {
    if (each != gemms.down.front()) add(portable.front(), each);
  }
  return all;
}

// The most tokens, up to the layer's own, for which a route is listed.
int most_tokens(const MoeTraits& traits, MoeRoute::Kind kind, const DeviceModel& device) {
  const int64_t token_bytes = ceil_div(traits.with_tokens(1024).steps({}).bytes, 1024);
  const double most = std::max(real(kMostCopiedBytes / token_bytes), kMostCopiedGroupRows / traits.chance());
  if (traits.tokens <= most) return traits.tokens;
  const auto* leanest = std::ranges::find_if(kGroupedRoutes, [&](MoeRoute::Kind each) {
    return each == MoeRoute::separate || !gemms_of(traits, {each}, device, Search()).empty();
  });
  return kind == *leanest ? traits.tokens : static_cast<int>(most);
}

}  // namespace

GemmTraits gate_up_of(const MoeTraits& traits, MoeRoute route) {
  GemmTraits gemm = traits.gate_up;
  if (!route.activates()) return gemm;
  gemm.fusion = {.activates = true,
                 .gated = traits.gated,
                 .interleaved = traits.interleaved,
                 .gathers = route.gathers()};
  gemm.tma_store = gemm.tma_store && traits.down.k % 8 == 0;
  // The gatherer cannot keep up with the MMAs of a narrower type.
  if (route.gathers()) gemm.a.tma = core::element_bits(gemm.a.format.element) == 16 && gemm.k % 8 == 0;
  return gemm;
}

GemmTraits down_of(const MoeTraits& traits, MoeRoute route) {
  GemmTraits gemm = traits.down;
  gemm.n = traits.steps(route).part_columns;
  return gemm;
}

Schedules schedules(const MoeTraits& traits, const DeviceModel& device, const Search& search) {
  std::vector<Schedules> skinny;
  std::vector<Schedules> grouped;
  const auto add = [&](std::vector<Schedules>& list, MoeRoute route) {
    if (Schedules layers = layers_of(traits, route, device, search); !layers.empty())
      list.push_back(std::move(layers));
  };
  const bool skinny_leads = experts_skinny_pays(traits, device);
  if (skinny_leads || search.is_exhaustive()) {
    for (const MoeRoute::Kind kind : {MoeRoute::skinny, MoeRoute::skinny_combined})
      add(skinny, {kind, routes_in_skinny_kernels(traits)});
  }
  if (skinny.empty() || search.is_exhaustive()) {
    for (const MoeRoute::Kind kind : kGroupedRoutes) {
      if (search.is_forced() || most_tokens(traits, kind, device) == traits.tokens) add(grouped, {kind});
    }
  }
  // The skinny kernels' estimates do not compare with the others'.
  Schedules all;
  for (std::vector<Schedules>* list :
       {skinny_leads ? &skinny : &grouped, skinny_leads ? &grouped : &skinny}) {
    std::ranges::stable_sort(*list, {}, [](const Schedules& layers) { return layers.front().estimate_us; });
    for (Schedules& layers : *list) std::ranges::move(layers, std::back_inserter(all));
  }
  return all;
}

int64_t workspace_bound(const MoeTraits& traits, const DeviceModel& device) {
  const auto bound = [&](int tokens, MoeRoute route) {
    const MoeTraits fewer = traits.with_tokens(std::clamp(tokens, 1, traits.tokens));
    const int64_t rows = round_up(fewer.steps(route).bytes, kWorkspaceAlignment);
    if (route.is_skinny()) return rows;
    return rows + std::max({traits.quantizer_bytes, workspace_bound(gate_up_of(fewer, route), device),
                            workspace_bound(fewer.down, device)});
  };
  if (device.kind == Device::cpu) return bound(traits.tokens, {});
  int64_t most = bound(ExpertLaunch::kMostChoices / traits.slots, {MoeRoute::skinny});
  for (const MoeRoute::Kind kind : kGroupedRoutes)
    most = std::max(most, bound(most_tokens(traits, kind, device), {kind}));
  return most;
}

}  // namespace lowmm::planning
