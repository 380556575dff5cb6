#include "plan/conv_planner.hpp"

#include <algorithm>
#include <iterator>
#include <utility>
#include <variant>

#include "plan/backends.hpp"
#include "plan/conv_backends.hpp"
#include "plan/ranking.hpp"

namespace lowmm::planning {
namespace {

using core::FilterOrder;

constexpr double kCopyLaunchUs = 2.0;
constexpr double kCopyEfficiency = 0.8;
constexpr int kFewChannels = 8;  // whose runs are too short for a CPU to decode a tap at a time

std::vector<ConvSchedule> cpu_conv_schedules(const ConvTraits& traits, const DeviceModel& device) {
  const bool by_taps = traits.fp4_block == 0 && traits.shape.channels >= kFewChannels;
  const FilterOrder order = by_taps ? FilterOrder::taps : FilterOrder::channels;
  ConvSchedule blocked = with_ready_operands(traits, device, order, by_taps);
  blocked.text = "blocked";
  blocked.launches.emplace_back(BlockedConvLaunch{order});
  ConvSchedule reference;
  reference.text = "reference";
  reference.launches.emplace_back(ReferenceConvLaunch{});
  return {blocked, reference};
}

// Those of the GEMM, less the tiles for a few tokens.
std::vector<ConvSchedule> portable_conv_schedules(const ConvTraits& traits, const DeviceModel& device) {
  std::vector<ConvSchedule> schedules;
  if (traits.fp4_block != 0) return schedules;
  for (const Schedule& gemm : portable_schedules(traits.filter(FilterOrder::taps).gemm, device)) {
    const auto& launch = std::get<PortableLaunch>(gemm.launches.front());
    if (!loads_windows(kPortableTiles.at(launch.tile))) continue;
    ConvSchedule& schedule = schedules.emplace_back(with_ready_operands(traits, device, FilterOrder::taps));
    schedule.text = gemm.text;
    schedule.estimate_us += kPortableShortfall * gemm.estimate_us;
    schedule.launches.emplace_back(PortableConvLaunch{launch, schedule.reserve(gemm.workspace_bytes)});
  }
  return schedules;
}

void append(std::vector<ConvSchedule>& all, std::vector<ConvSchedule> more) {
  std::ranges::move(more, std::back_inserter(all));
}

std::vector<ConvSchedule> ranked(const ConvTraits& traits, const DeviceModel& device, const Force& force) {
  std::vector<ConvSchedule> all;
  if (device.kind == Device::cpu) {
    all = cpu_conv_schedules(traits, device);
  } else {
    append(all, implicit_schedules(traits, device, force));
    append(all, pointwise_schedules(traits, device, force));
    append(all, im2col_schedules(traits, device, force));
    append(all, portable_conv_schedules(traits, device));
    std::ranges::stable_sort(all, {}, &ConvSchedule::estimate_us);
  }
  return planned_for(traits, device, std::move(all));
}

}  // namespace

double copy_us(double bytes, const DeviceModel& device) {
  if (device.kind == Device::cpu) return 0;
  return kCopyLaunchUs + bytes / (kCopyEfficiency * device.memory_gbps * 1e3);
}

ConvSchedule with_ready_operands(const ConvTraits& traits, const DeviceModel& device, FilterOrder order,
                                 bool channels_last) {
  ConvSchedule schedule;
  if (const FilterTraits& filter = traits.filter(order); !filter.ready) {
    schedule.launches.emplace_back(FilterCopyLaunch{schedule.reserve(filter.bytes), order});
    schedule.estimate_us += copy_us(2.0 * static_cast<double>(filter.bytes), device);
  }
  if (channels_last && !traits.x_ready) {
    const int64_t places = traits.shape.batch * core::product(traits.shape.input);
    const int64_t written = places * core::bytes_of(traits.operands, traits.copied_channels);
    const int64_t read = places * core::bytes_of(traits.x_type, traits.shape.channels);
    schedule.launches.emplace_back(InputCopyLaunch{schedule.reserve(written)});
    schedule.estimate_us += copy_us(static_cast<double>(read + written), device);
  }
  return schedule;
}

ConvSchedule choose(const ConvTraits& traits, const DeviceModel& device, std::string_view force) {
  return first_admitted(force, "this problem", [&](const Force& wanted) {
    std::vector<ConvSchedule> all = ranked(traits, device, wanted);
    // A GEMM's back end can be a later word of a plan, so one that opens with the forced name comes first.
    std::ranges::stable_partition(all, [&](const ConvSchedule& schedule) {
      return force.starts_with(std::string_view(schedule.text).substr(0, schedule.text.find(' ')));
    });
    return all;
  });
}

std::vector<ConvSchedule> candidates(const ConvTraits& traits, const DeviceModel& device) {
  return ranked(traits, device, Force());
}

}  // namespace lowmm::planning
