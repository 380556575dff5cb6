// Runs a convolution's launches in order. Each copy takes the place of its operand.
#include "cpu/conv.hpp"

#include <variant>

#include "cpu/blocked.hpp"
#include "cpu/windows.hpp"

namespace lowmm::cpu {

void conv3d(core::ConvProblem problem, const planning::ConvSchedule& schedule, std::byte* workspace) {
  const int threads = schedule.device.processors;
  for (const planning::ConvLaunch& launch : schedule.launches) {
    if (const auto* input = std::get_if<planning::InputCopyLaunch>(&launch)) {
      const core::MutableVolume copy = problem.input_copy(workspace + input->offset);
      copy_volume(problem.x, copy, threads);
      problem.x = copy.readable();
    } else if (const auto* filter = std::get_if<planning::FilterCopyLaunch>(&launch)) {
      const core::Filter copy =
          problem.filter.reordered(workspace + filter->offset, filter->order, problem.operands, Device::cpu);
      reorder_filter({problem.filter, copy, problem.device}, threads);
      problem.filter = copy;
    } else {
      const core::FilterOrder order = std::get<planning::BlockedConvLaunch>(launch).order;
      const auto read = order == core::FilterOrder::taps ? read_windows_by_taps : read_windows_by_channels;
      gemm_blocked(problem.gemm(problem.filter.as_matrix(problem.filter_layout(order))), threads,
                   [&](const Block& block, float* values) { read(problem, block, values); });
    }
  }
}

}  // namespace lowmm::cpu
