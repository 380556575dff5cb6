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

__device__ __forceinline__ void add_to(Values& totals, const Values& terms) {
#pragma unroll
  for (int i = 0; i < kVectorElements; ++i) totals[i] += terms[i];
}

// With kVectors, an item of `elements` is eight channels of a packed 16-bit filter.
template <bool kVectors>
__global__ void __launch_bounds__(kStrideThreads)
    make_phase_filter(const __grid_constant__ core::PhaseFilterProblem problem,
                      const __grid_constant__ VolumeElements elements, const Divisor filters) {
  const core::MutableVolume& out = problem.out;
  const core::Array source = core::channels_of(problem.filter.elements);
  ptx::launch_dependents_and_wait();
  for_each_position(elements.extent(), [&](const Position& position) {
    const VolumeElements::Element element = elements[position];
    const auto [phase, row] = filters.divide(element.entry);
    const int channel = static_cast<int>(element.channel) * (kVectors ? kVectorElements : 1);
    const int64_t target = out.index(element.entry, channel, element.at);
    if constexpr (kVectors) {
      Values totals{};
      problem.for_each_term(static_cast<int>(phase), row, channel, element.at, [&](int64_t index) {
        add_to(totals,
               load_vector<quantizer::HalfVector>(source, index, 0, kVectorElements).values(source.type));
      });
      store_vector<true>(core::channels_of(out), target, kVectorElements, totals);
    } else {
      store_float(out.data, out.type, target,
                  problem.element(static_cast<int>(phase), row, channel, element.at));
    }
  });
}

// Every second one of sixteen 16-bit channels that are aligned together.
struct AlternateVector : quantizer::HalfVector {
  static constexpr bool kAligned = false;

  template <bool kLastUse>
  __device__ __forceinline__ void load(const core::Array& source, int64_t index, int /*count*/) {
    const uint4* both = static_cast<const uint4*>(source.data) + (index >> 3);
    const uint4 low = both[0];
    const uint4 high = both[1];
    const uint32_t halves = index % 2 == 0 ? 0x5410 : 0x7632;
    pairs = {__byte_perm(low.x, low.y, halves), __byte_perm(low.z, low.w, halves),
             __byte_perm(high.x, high.y, halves), __byte_perm(high.z, high.w, halves)};
  }
};

template <class Vector, class ShortcutVector>
__global__ void __launch_bounds__(kStrideThreads, 2)
    interleave_phases(const __grid_constant__ core::InterleaveProblem problem,
                      const __grid_constant__ PixelTeams teams) {
  const core::Array phases = core::channels_of(problem.phases);
  const core::Array shortcut = core::channels_of(problem.shortcut, problem.shortcut_step);
  const core::MutableArray out = core::channels_of(problem.out);
  ptx::launch_dependents_and_wait();
  teams.for_each_pixel([&](int64_t entry, int64_t place, bool live) {
    const core::Dims3 at = teams.at(place);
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
        if (shortcut.present()) add_to(values, addends[slot].values(shortcut.type));
        store_vector<Vector::kAligned>(out, vector_index<Vector::kAligned>(out, out_pixel, vector), count,
                                       values);
      });
    }
  });
}

template <class Vector>
auto interleave_kernel(const core::InterleaveProblem& problem) {
  const core::Volume& shortcut = problem.shortcut;
  const bool alike = shortcut.type == problem.phases.type && has_whole_vectors(shortcut);
  if (shortcut.type == DType::none || (alike && problem.shortcut_step == 1))
    return interleave_phases<Vector, Vector>;
  if constexpr (std::is_same_v<Vector, quantizer::HalfVector>) {
    if (alike && problem.shortcut_step == 2) return interleave_phases<Vector, AlternateVector>;
  }
  return interleave_phases<Vector, quantizer::GatheredVector>;
}

}  // namespace
}  // namespace conv

void phase_filter(const core::PhaseFilterProblem& problem, const Context& context) {
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  const core::Filter& filter = problem.filter;
  const bool vectors = filter.packing == core::kTapPacking &&
                       core::element_bytes(filter.elements.type) == 2 && conv::has_whole_vectors(problem.out);
  core::Volume items = problem.out.readable();
  if (vectors) items.channels /= kVectorElements;
  const conv::VolumeElements elements(items);
  launch_kernel(vectors ? conv::make_phase_filter<true> : conv::make_phase_filter<false>,
                stride_over(elements.extent(), device, /*dependent=*/true), context.stream, problem, elements,
                Divisor(filter.elements.outer));
}

void interleave(const core::InterleaveProblem& problem, const Context& context) {
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  const conv::PixelTeams teams(problem.out);
  const bool whole = conv::has_whole_vectors(problem.phases) && conv::has_whole_vectors(problem.out);
  conv::with_vector(whole, problem.phases.type, [&]<class Vector>(Vector) {
    launch_kernel(conv::interleave_kernel<Vector>(problem), teams.launch_shape(device), context.stream,
                  problem, teams);
  });
}

}  // namespace lowmm::cuda
