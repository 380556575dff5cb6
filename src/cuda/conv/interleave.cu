// A convolution after upsampling: the filter of its phases, and the pass that merges them.
#include <array>

#include "cuda/conv/elements.hpp"
#include "cuda/conv/fusion.hpp"
#include "cuda/conv/pixel_teams.cuh"
#include "cuda/cuda.hpp"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/runtime/device.hpp"

namespace lowmm::cuda {
namespace conv {
namespace {

__global__ void __launch_bounds__(kStrideThreads)
    make_phase_filter(const __grid_constant__ core::PhaseFilterProblem problem,
                      const __grid_constant__ VolumeElements elements, const Divisor filters) {
  const core::MutableVolume& out = problem.out;
  ptx::launch_dependents_and_wait();
  for_each_position(elements.extent(), [&](const Position& position) {
    const VolumeElements::Element element = elements[position];
    const auto [phase, row] = filters.divide(element.entry);
    store_float(out.data, out.type, out.index(element.entry, element.channel, element.at),
                problem.element(static_cast<int>(phase), row, static_cast<int>(element.channel), element.at));
  });
}

template <class Vector, class ShortcutVector>
__global__ void __launch_bounds__(kStrideThreads, 2)
    interleave_phases(const __grid_constant__ core::InterleaveProblem problem,
                      const __grid_constant__ PixelTeams teams) {
  const core::Array phases = core::channels_of(problem.phases);
  const core::Array shortcut = core::channels_of(problem.shortcut, problem.shortcut_step);
  const core::MutableArray out = core::channels_of(problem.out);
  ptx::launch_dependents_and_wait();
  teams.for_each_pixel([&](int64_t entry, const core::Dims3& at, bool live) {
    const int64_t phase_pixel = problem.phase_index(entry, at);
    const int64_t shortcut_pixel = problem.shortcut_index(entry, at);
    const int64_t out_pixel = problem.out.index(entry, 0, at);
    for (int first = 0; live && first < teams.vectors(); first += teams.turn()) {
      std::array<Vector, kHeld> held;
      std::array<ShortcutVector, kHeld> addends;
      teams.for_each_held(first, [&](int slot, int vector, int count) {
        held[slot] = load_vector<Vector>(phases, phase_pixel, vector, count);
        if (shortcut.present())
          addends[slot] = load_vector<ShortcutVector>(shortcut, shortcut_pixel, vector, count);
      });
      teams.for_each_held(first, [&](int slot, int vector, int count) {
        Values values = held[slot].values(phases.type);
        if (shortcut.present()) {
          const Values addend = addends[slot].values(shortcut.type);
#pragma unroll
          for (int i = 0; i < kVectorElements; ++i) values[i] += addend[i];
        }
        store_vector<Vector::kAligned>(out, vector_index<Vector::kAligned>(out, out_pixel, vector), count,
                                       values);
      });
    }
  });
}

}  // namespace
}  // namespace conv

void phase_filter(const core::PhaseFilterProblem& problem, const Context& context) {
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  const conv::VolumeElements elements(problem.out.readable());
  launch_kernel(conv::make_phase_filter, stride_over(elements.extent(), device, /*dependent=*/true),
                context.stream, problem, elements, Divisor(problem.filter.elements.outer));
}

void interleave(const core::InterleaveProblem& problem, const Context& context) {
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  const conv::PixelTeams teams(problem.out);
  const core::Volume& shortcut = problem.shortcut;
  const bool loads_alike =
      shortcut.type == DType::none || (problem.shortcut_step == 1 && shortcut.type == problem.phases.type &&
                                       conv::has_whole_vectors(shortcut));
  conv::with_vector(conv::has_whole_vectors(problem.phases) && conv::has_whole_vectors(problem.out),
                    problem.phases.type, [&]<class Vector>(Vector) {
                      launch_kernel(loads_alike ? conv::interleave_phases<Vector, Vector>
                                                : conv::interleave_phases<Vector, quantizer::GatheredVector>,
                                    teams.launch_shape(device), context.stream, problem, teams);
                    });
}

}  // namespace lowmm::cuda
