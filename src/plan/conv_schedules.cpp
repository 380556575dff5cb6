#include "plan/conv_schedules.hpp"

#include <algorithm>
#include <numeric>

namespace lowmm::planning {
namespace {

using core::FilterOrder;

constexpr double kCopyLaunchUs = 2.0;
constexpr double kCopyEfficiency = 0.8;
constexpr int kFewChannels = 8;  // whose runs are too short for a CPU to convert a tap at a time

// Outputs that one SM stores in a clock where a GEMM's columns are not contiguous.
constexpr double kStridedStoresPerClock = 0.9;

// The limits of a tensor map in its im2col mode, at three spatial dimensions.
bool fits_map(const core::ConvShape& shape) {
  const auto is_corner = [](int value) { return value >= -16 && value <= 15; };
  for (int axis = 0; axis < 3; ++axis) {
    if (!is_corner(-shape.pad_before[axis]) || !is_corner(shape.pad_after(axis) - shape.reach(axis)) ||
        shape.reach(axis) > 31 || shape.stride[axis] > 8) {
      return false;
    }
  }
  return shape.channels > 0 && shape.rows() <= int64_t{1} << 30;
}

// However few bytes a slice of a pixel has, TMA takes this long over it on an H100.
double least_gather_us(const ConvTraits& traits, const GemmTraits& gemm, const DeviceModel& device) {
  constexpr double kSliceUs = 1.37e-3;
  const int64_t row_bytes = core::bytes_of(traits.operands, gemm.k);
  const int64_t slices =
      round_up(row_bytes, kStageBytes) / std::gcd(row_bytes / traits.shape.taps(), kStageBytes);
  return kSliceUs * static_cast<double>(traits.shape.rows() * slices) / device.processors;
}

// Implicit GEMMs, whose kernels gather the windows from x themselves: by TMA on Hopper, or else by cp.async.
void add_implicit(BackendId backend, const ConvTraits& traits, const DeviceModel& device,
                  const Search& search, Schedules& all) {
  const bool hopper = backend == BackendId::hopper;
  if (traits.fp4_block != 0 || (hopper && !fits_map(traits.shape))) return;
  GemmTraits gemm = traits.filter(FilterOrder::taps).gemm;
  gemm.taps = traits.shape.taps();
  const Schedule start = with_ready_operands(traits, device, FilterOrder::taps);
  const Schedules gemms = schedules_on(backend, gemm, device, hopper ? for_output(traits, search) : search);
  for (const Schedule& each : gemms) {
    Schedule& schedule = all.emplace_back(start);
    schedule.append(each, schedule.workspace.take(each.workspace.bytes()));
    // Hopper's correction keeps its own order, and weighs it against the others.
    schedule.estimate_us +=
        hopper
            ? each.estimate_us + std::max(least_gather_us(traits, gemm, device) - gemms[0].estimate_us, 0.0)
            : each.estimate_us;
  }
}

void add_cpu(const ConvTraits& traits, const DeviceModel& device, Schedules& all) {
  const bool by_taps = traits.fp4_block == 0 && traits.shape.channels >= kFewChannels;
  const FilterOrder order = by_taps ? FilterOrder::taps : FilterOrder::channels;
  all.push_back(with_ready_operands(traits, device, order, by_taps));
  all.back().launches.push_back({CpuLaunch{.order = order}});
  all.push_back({.launches = {{CpuLaunch{CpuLaunch::reference}}}});
}

}  // namespace

double copy_us(double bytes, const DeviceModel& device) {
  if (device.kind == Device::cpu) return 0;
  return kCopyLaunchUs + bytes / (kCopyEfficiency * device.memory_gbps * 1e3);
}

double strided_stores_us(const ConvTraits& traits, const Schedule& gemm, const DeviceModel& device) {
  if (!traits.out_planar) return 0;
  int sms = device.processors;
  if (const auto* launch = gemm.find<HopperLaunch>()) {
    // A convolution's kernels store planes from registers, in runs of 8 pixels. Swap-AB splits each sector in
    // two, and so does a halo tile whose lines start inside one.
    const HopperKernel& kernel = launch->config();
    const bool whole_runs = kernel.source == HopperKernel::windows ||
                            (kernel.source == HopperKernel::halo && traits.shape.output[2] % 8 == 0);
    if (whole_runs && !kernel.swap_ab) return 0;
    sms = std::min(launch->clusters * launch->cluster_ctas(), sms);
  }
  return static_cast<double>(traits.shape.rows() * traits.shape.filters) /
         (kStridedStoresPerClock * sms * device.clock_ghz * 1e3);
}

Schedule with_ready_operands(const ConvTraits& traits, const DeviceModel& device, FilterOrder order,
                             bool channels_last) {
  Schedule schedule;
  if (const FilterTraits& filter = traits.filter(order); !filter.ready) {
    schedule.launches.push_back(
        {CopyLaunch{CopyLaunch::filter, order}, schedule.workspace.take(filter.bytes)});
    schedule.estimate_us += copy_us(2.0 * static_cast<double>(filter.bytes), device);
  }
  if (channels_last && !traits.x_ready) {
    const int64_t places = traits.shape.batch * core::product(traits.shape.input);
    const int64_t written = places * core::bytes_of(traits.operands, traits.copied_channels);
    const int64_t read = places * core::bytes_of(traits.x_type, traits.shape.channels);
    schedule.launches.push_back({CopyLaunch{CopyLaunch::input}, schedule.workspace.take(written)});
    schedule.estimate_us += copy_us(static_cast<double>(read + written), device);
  }
  return schedule;
}

Schedules schedules(const ConvTraits& traits, const DeviceModel& device, const Search& search) {
  Schedules all;
  if (device.has(BackendId::cpu)) {
    add_cpu(traits, device, all);
  } else {
    add_implicit(BackendId::hopper, traits, device, search, all);
    add_halo(traits, device, search, all);
    for (Schedule& schedule : all) schedule.estimate_us += strided_stores_us(traits, schedule, device);
    add_pointwise(traits, device, search, all);
    add_im2col(traits, device, search, all);
    add_implicit(BackendId::portable, traits, device, search, all);
  }
  std::erase_if(all, [&](const Schedule& schedule) { return !search.admits(schedule); });
  std::ranges::stable_sort(all, {}, &Schedule::estimate_us);
  return all;
}

}  // namespace lowmm::planning
