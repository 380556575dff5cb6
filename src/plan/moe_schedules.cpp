#include "plan/moe_schedules.hpp"

#include <algorithm>
#include <span>

namespace lowmm::planning {
namespace {

Schedule layer_of(const MoeTraits& traits, const Schedule& gate_up, const Schedule& down) {
  Schedule layer{.launches = {}, .estimate_us = gate_up.estimate_us + down.estimate_us};
  layer.workspace.take(traits.rows_bytes);
  // The steps use the rest of the workspace in turn.
  const int64_t scratch = layer.workspace.take(
      std::max({traits.quantizer_bytes, gate_up.workspace.bytes(), down.workspace.bytes()}));
  const auto add = [&](MoeLaunch::Step step) { layer.launches.push_back({MoeLaunch{step}, scratch}); };
  if (traits.quantizes_tokens) add(MoeLaunch::quantize_tokens);
  add(MoeLaunch::gather);
  add(MoeLaunch::gate_up);
  layer.append(gate_up, scratch);
  add(MoeLaunch::swiglu);
  if (traits.quantizes_rows) add(MoeLaunch::quantize_rows);
  add(MoeLaunch::down);
  layer.append(down, scratch);
  add(MoeLaunch::combine);
  return layer;
}

}  // namespace

MoeTraits traits_of(const MoeSteps& steps, int64_t quantizer_bytes) {
  return {traits_of(steps.gate_up, steps.expected_size),
          traits_of(steps.down, steps.expected_size),
          steps.quantize_tokens.has_value(),
          steps.quantize_rows.has_value(),
          steps.bytes,
          quantizer_bytes};
}

Schedules schedules(const MoeTraits& traits, const DeviceModel& device, const Search& search) {
  const auto [first, second] = search.halves();
  const Schedules gate_up = schedules(traits.gate_up, device, first);
  const Schedules down = schedules(traits.down, device, second);
  Schedules all;
  if (gate_up.empty() || down.empty()) return all;
  if (!search.is_exhaustive()) return {layer_of(traits, gate_up.front(), down.front())};
  for (const Schedule& each : gate_up) all.push_back(layer_of(traits, each, down.front()));
  for (const Schedule& each : std::span(down).subspan(1))
    all.push_back(layer_of(traits, gate_up.front(), each));
  // Where both GEMMs need much workspace, none of those needs little.
  const Schedules portable = schedules_on(BackendId::portable, traits.gate_up, device, first);
  for (const Schedule& each :
       portable.empty() ? portable : schedules_on(BackendId::portable, traits.down, device, second)) {
    if (portable.front() != gate_up.front() && each != down.front())
      all.push_back(layer_of(traits, portable.front(), each));
  }
  return all;
}

int64_t workspace_bound(const MoeTraits& traits, const DeviceModel& device) {
  return round_up(traits.rows_bytes, kWorkspaceAlignment) +
         std::max({traits.quantizer_bytes, workspace_bound(traits.gate_up, device),
                   workspace_bound(traits.down, device)});
}

}  // namespace lowmm::planning
