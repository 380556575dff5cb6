#include "plan/overhead.hpp"

#include "plan/costs.hpp"

namespace lowmm::planning {

double Overhead::us(const DeviceModel& device) const { return us(device, kCosts); }

double Overhead::us(const DeviceModel& device, const Costs& costs) const {
  if (device.kind != Device::cuda) return steps;  // a CPU's routes rank by their count alone
  const double cycles =
      steps * costs.step_cycles + skipped_launches * costs.launch_cycles + new_kernels * costs.code_cycles;
  return 1e-3 * (cycles / device.clock_ghz + bytes / (costs.step_memory_share * device.memory_gbps));
}

}  // namespace lowmm::planning
