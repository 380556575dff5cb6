// The convolutions whose windows TMA gathers, straight into the ring of a Hopper kernel.
#include <algorithm>
#include <numeric>
#include <variant>

#include "plan/conv_backends.hpp"
#include "plan/hopper_schedules.hpp"

namespace lowmm::planning {
namespace {

// The limits of a tensor map in its im2col mode, at three spatial sides.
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

}  // namespace

std::vector<ConvSchedule> implicit_schedules(const ConvTraits& traits, const DeviceModel& device,
                                             const Force& force) {
  std::vector<ConvSchedule> schedules;
  if (traits.fp4_block != 0 || !fits_map(traits.shape)) return schedules;
  GemmTraits gemm = traits.filter(core::FilterOrder::taps).gemm;
  gemm.a.tma = true;
  const ConvSchedule start = with_ready_operands(traits, device, core::FilterOrder::taps);
  for (const Schedule& each :
       hopper_schedules(gemm, device, force, {HopperKernel::windows, traits.shape.taps()})) {
    ConvSchedule& schedule = schedules.emplace_back(start);
    schedule.text = "implicit " + each.text;
    schedule.estimate_us += each.estimate_us;
    schedule.launches.emplace_back(ImplicitLaunch{std::get<HopperLaunch>(each.launches.front())});
  }
  if (schedules.empty()) return schedules;
  // The same for all, so that it weighs them against other back ends and not against each other.
  const double best_us =
      std::ranges::min(schedules, {}, &ConvSchedule::estimate_us).estimate_us - start.estimate_us;
  const double shortfall_us = std::max(least_gather_us(traits, gemm, device) - best_us, 0.0);
  for (ConvSchedule& schedule : schedules) schedule.estimate_us += shortfall_us;
  return schedules;
}

}  // namespace lowmm::planning
