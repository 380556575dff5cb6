#include "plan/conv_schedules.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "plan/cost_terms.hpp"
#include "plan/hopper_cost.hpp"

namespace lowmm::planning {
namespace {

using core::FilterOrder;

constexpr int kFewChannels = 8;  // whose runs are too short for a CPU to convert a tap at a time

constexpr double kSliceCycles = 2.7;  // TMA's time over a slice of one pixel, however few bytes that has
// A stage of the FP4 kernel takes the first, and the second for each warpgroup.
constexpr double kFp4StageCycles = 2900;
constexpr double kFp4WarpgroupCycles = 1000;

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

// The least time in which the busiest SM receives its windows. Multicast does not shorten it.
double least_gather_us(const ConvTraits& traits, const GemmTraits& gemm, const HopperLaunch& launch,
                       const DeviceModel& device) {
  const int64_t row_bytes = core::bytes_of(traits.operands, gemm.k);
  const int64_t stage_slices = kStageBytes / std::gcd(row_bytes / traits.shape.taps(), kStageBytes);
  const int64_t tiles = ceil_div(tiles_of(launch, gemm) * launch.cluster_ctas(), device.processors);
  const int64_t rows = tiles * ceil_div(steps_of(gemm), launch.split_k) * launch.config().block_m;
  return copy_us(0, device) + cycles_us(kSliceCycles * real(rows * stage_slices), device);
}

// Implicit GEMMs, whose kernels gather the windows from x themselves: by TMA on Hopper, or else by cp.async.
void add_implicit(BackendId backend, const ConvTraits& traits, const DeviceModel& device,
                  const Search& search, Schedules& all) {
  const bool hopper = backend == BackendId::hopper;
  if (traits.fp4_block != 0 || (hopper && !fits_map(traits.shape))) return;
  GemmTraits gemm = traits.filter(FilterOrder::taps).gemm;
  gemm.taps = traits.shape.taps();
  const Schedule start = with_ready_operands(traits, device, FilterOrder::taps);
  for (const Schedule& each : schedules_on(backend, gemm, device, hopper ? every_launch(search) : search)) {
    Schedule& schedule = all.emplace_back(start);
    schedule.append(each, schedule.workspace.take(each.workspace.bytes()));
    const auto* launch = each.find<HopperLaunch>();
    schedule.estimate_us +=
        std::max(each.estimate_us, launch != nullptr ? least_gather_us(traits, gemm, *launch, device) : 0);
  }
}

void add_fp4(const ConvTraits& traits, const DeviceModel& device, Schedules& all) {
  const core::ConvShape& shape = traits.shape;
  const std::optional<Fp4Patch> patch = Fp4Patch::of(shape, traits.fp4_block);
  if (!device.has(BackendId::hopper) || traits.x_type != DType::f32 || !patch) return;
  const int64_t stages = ceil_div(traits.filter(FilterOrder::channels).gemm.k, Fp4Launch::kDepth);
  const double copied =
      real(2 * patch->width * patch->lines * shape.window[0]) * Fp4Launch::kDepth / shape.taps();
  const double warpgroup = kFp4WarpgroupCycles + when(!traits.x_planar, copied / kLinesPerCycle);
  for (Fp4Launch launch; launch.warpgroups <= Fp4Launch::kMostWarpgroups; ++launch.warpgroups) {
    if (patch->shared_bytes(launch) > device.shared_bytes_per_cta) break;
    Schedule& schedule =
        all.emplace_back(with_ready_operands(traits, device, FilterOrder::channels, /*channels_last=*/false));
    schedule.launches.push_back({launch});
    const double stage_us = cycles_us(kFp4StageCycles + warpgroup * launch.warpgroups, device);
    schedule.estimate_us += real(ceil_div(launch.ctas(shape), device.processors)) *
                            (copy_us(0, device) + real(stages) * stage_us);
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
  return Overhead{.steps = 1, .bytes = bytes}.us(device);
}

double strided_stores_us(const ConvTraits& traits, const Schedule& gemm, const DeviceModel& device) {
  if (!traits.out_planar) return 0;
  int sms = device.processors;
  if (const auto* launch = gemm.find<HopperLaunch>()) {
    // A convolution's kernels store planes from registers, in runs of 8 pixels. Swap-AB splits each sector in
    // two, and so does a halo tile whose lines start inside one. The split-K epilogue stores by rows.
    const HopperKernel& kernel = launch->config();
    const bool whole_runs = kernel.source == HopperKernel::windows ||
                            (kernel.source == HopperKernel::halo && traits.shape.output[2] % 8 == 0);
    if (whole_runs && !kernel.swap_ab && !launch->split_k_epilogue) return 0;
    sms = std::min(launch->clusters * launch->cluster_ctas(), sms);
  }
  return cycles_us(real(traits.shape.rows() * traits.shape.filters) / (kLinesPerCycle * sms), device);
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
    add_fp4(traits, device, all);
    add_im2col(traits, device, search, all);
    add_implicit(BackendId::portable, traits, device, search, all);
  }
  std::erase_if(all, [&](const Schedule& schedule) { return !search.admits(schedule); });
  // The portable kernel is for what no other takes.
  std::ranges::stable_sort(all, {}, [](const Schedule& schedule) {
    return std::pair(schedule.find<PortableLaunch>() != nullptr, schedule.estimate_us);
  });
  return all;
}

}  // namespace lowmm::planning
