// The convolutions whose windows TMA gathers, straight into the ring of a Hopper kernel.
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

}  // namespace

std::vector<ConvSchedule> implicit_schedules(const ConvTraits& traits, const DeviceModel& device,
                                             const Force& force) {
  std::vector<ConvSchedule> schedules;
  if (traits.fp4_block != 0 || !fits_map(traits.shape)) return schedules;
  GemmTraits product = traits.filter(core::FilterOrder::taps).product;
  product.a.tma = true;
  const ConvSchedule start = with_ready_operands(traits, device, core::FilterOrder::taps);
  for (const Schedule& each :
       hopper_schedules(product, device, force, {HopperKernel::windows, traits.shape.taps()})) {
    ConvSchedule& schedule = schedules.emplace_back(start);
    schedule.text = "implicit " + each.text;
    schedule.estimate_us += each.estimate_us;
    schedule.launches.emplace_back(ImplicitLaunch{std::get<HopperLaunch>(each.launches.front())});
  }
  return schedules;
}

}  // namespace lowmm::planning
