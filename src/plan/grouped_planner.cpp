#include "plan/grouped_planner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "plan/backends.hpp"
#include "plan/force.hpp"
#include "plan/hopper_routes.hpp"
#include "plan/hopper_schedules.hpp"
#include "plan/ranking.hpp"

namespace lowmm::planning {
namespace {

using Schedules = std::vector<GroupedSchedule>;

GroupedSchedule schedule_of(std::string text, std::vector<GroupedLaunch> launches, size_t workspace_bytes = 0,
                            double estimate_us = 0) {
  return {std::move(text), std::move(launches), workspace_bytes, estimate_us, {}, {}};
}

// The most rows at which a dense product takes the dot kernel.
int64_t most_dot_rows(GemmTraits gemm, const DeviceModel& device) {
  constexpr int64_t kMost = 32;
  gemm.batch = 1;
  for (gemm.m = 1; gemm.m <= kMost; ++gemm.m) {
    const std::vector<Schedule> dense = cpu_schedules(gemm, device);
    const Schedule& best = *std::ranges::min_element(dense, {}, &Schedule::estimate_us);
    if (std::get<CpuLaunch>(best.launches.front()).kind != CpuLaunch::dot) break;
  }
  return gemm.m - 1;
}

// The CPU sees each group's size, and so picks a kernel for each.
Schedules on_cpu(const GroupedTraits& traits, const DeviceModel& device, const Force& force) {
  const std::optional<int> forced = force.number("dot_rows");
  const int64_t dot_rows = forced ? *forced : most_dot_rows(traits.expected_gemm(), device);
  return {schedule_of(fmt::format("blocked dot_rows={}", dot_rows), {CpuGroupsLaunch{dot_rows}}),
          schedule_of("dot", {CpuGroupsLaunch{INT64_MAX}}),
          schedule_of("reference", {CpuGroupsLaunch{.reference = true}})};
}

// The CTAs stay and take tiles in turn: a grid for the most tiles could be far larger than the work.
int ctas_per_sm(const GroupedTraits& traits, const DeviceModel& device, const PortableTile& tile) {
  const int64_t slots = portable_slots(traits.gemm, device, tile);
  return static_cast<int>(std::min(slots, std::min(slots, traits.most_tiles(tile.block_m)) *
                                              std::min(slots, ceil_div(traits.gemm.n, tile.block_n))));
}

// The dense plans of the expected groups, but for those that split K.
Schedules portable_rows(const GroupedTraits& traits, const DeviceModel& device) {
  Schedules schedules;
  for (const Schedule& dense : portable_schedules(traits.expected_gemm(), device)) {
    if (dense.launches.size() > 1) continue;
    const int index = std::get<PortableLaunch>(dense.launches.front()).tile;
    const PortableTile& tile = kPortableTiles[index];
    schedules.push_back(schedule_of(
        fmt::format("portable tile={}x{}", tile.block_m, tile.block_n),
        {GroupTableLaunch{tile.block_m}, PortableRowsLaunch{index, ctas_per_sm(traits, device, tile)}},
        group_table_bytes(traits), dense.estimate_us));
  }
  return schedules;
}

GroupedSchedule portable_list(const GroupedTraits& traits) {
  const PortableTile& tile = kPortableTiles[PortableListLaunch::kTile];
  const size_t table_bytes = group_table_bytes(traits);
  std::vector<GroupedLaunch> launches{PortableListLaunch{table_bytes}};
  if (!traits.list) launches.insert(launches.begin(), GroupTableLaunch{});
  return schedule_of(fmt::format("portable tile={}x{}", tile.block_m, tile.block_n), std::move(launches),
                     table_bytes + (traits.list ? traits.num_groups() : 1) * PortableListLaunch::kEntryBytes);
}

std::optional<HopperKernel::Source> hopper_source(const GroupedTraits& traits) {
  const GemmTraits& gemm = traits.gemm;
  if (traits.list || traits.num_groups() > kMaxHopperGroups) return {};
  if (traits.axis == Groups::m && !traits.w_transposed) return HopperKernel::matrices;
  const DType type = gemm.a.format.element;
  if (core::element_bits(type) != 16 || gemm.w.format.element != type || !traits.w_transposed) return {};
  if (traits.axis == Groups::m) return HopperKernel::transposed_weights;
  return traits.a_transposed ? std::optional(HopperKernel::transposed) : std::nullopt;
}

// The kernel scans the values itself, unless they are ids.
Schedules on_hopper(const GroupedTraits& traits, const DeviceModel& device, const Force& force) {
  const std::optional<HopperKernel::Source> source = hopper_source(traits);
  if (!source) return {};
  const bool ids = traits.kind == Groups::ids;
  GemmTraits gemm = traits.gemm;
  gemm.a.tma = gemm.a.tma || source == HopperKernel::transposed;
  gemm.w.tma = gemm.w.tma || source != HopperKernel::matrices;
  gemm.tma_store = gemm.tma_store && !ids;
  Schedules schedules;
  for (Schedule& dense : hopper_schedules(gemm, device, force, {.source = *source, .groups = &traits})) {
    std::vector<GroupedLaunch> launches;
    if (ids) launches.emplace_back(GroupTableLaunch{});
    if (const auto* conversion = std::get_if<ConvertLaunch>(&dense.launches.front()))
      launches.emplace_back(*conversion);
    launches.emplace_back(std::get<HopperLaunch>(dense.launches.back()));
    const size_t bytes = launches.size() == 1 ? 0 : group_table_bytes(traits) + dense.workspace_bytes;
    schedules.push_back(schedule_of(std::move(dense.text), std::move(launches), bytes, dense.estimate_us));
  }
  return schedules;
}

Schedules on_gpu(const GroupedTraits& traits, const DeviceModel& device, const Force& force) {
  Schedules all;
  append_ranked(all, on_hopper(traits, device, force));
  if (traits.list || traits.axis == Groups::k) {
    all.push_back(portable_list(traits));
  } else {
    append_ranked(all, portable_rows(traits, device));
  }
  if (!traits.list)
    all.push_back(schedule_of("naive", {GroupTableLaunch{}, NaiveLaunch{}}, group_table_bytes(traits)));
  return all;
}

Schedules ranked(const GroupedTraits& traits, const DeviceModel& device, const Force& force) {
  return planned_for(
      traits, device,
      device.kind == Device::cpu ? on_cpu(traits, device, force) : on_gpu(traits, device, force));
}

}  // namespace

GroupedSchedule choose(const GroupedTraits& traits, const DeviceModel& device, std::string_view force) {
  return first_admitted(force, "these groups",
                        [&](const Force& wanted) { return ranked(traits, device, wanted); });
}

Schedules candidates(const GroupedTraits& traits, const DeviceModel& device) {
  return ranked(traits, device, Force());
}

size_t workspace_bound(const GroupedTraits& traits, const DeviceModel& device) {
  if (device.kind == Device::cpu) return 0;
  const bool converts = device.hopper_kernels && !traits.list;
  return portable_list(traits).workspace_bytes +
         (converts ? conversion_bound(traits.gemm, /*grouped=*/true) : 0);
}

}  // namespace lowmm::planning
