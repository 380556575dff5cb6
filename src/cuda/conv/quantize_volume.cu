// Quantizes a volume to FP8 in another layout. CTAs leave the maxima of their parts in the workspace, a
// second launch makes the scales, and a third casts.
#include <algorithm>
#include <array>
#include <cstdint>

#include "cuda/conv/conv.hpp"
#include "cuda/conv/elements.hpp"
#include "cuda/conv/launches.hpp"
#include "cuda/cuda.hpp"
#include "cuda/epilogue.cuh"
#include "cuda/grid_stride.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/quantize/search.cuh"
#include "cuda/quantize/vectors.cuh"
#include "cuda/runtime/device.hpp"

namespace lowmm::cuda {
namespace conv {
namespace {

constexpr int64_t kMostParts = 1024;  // of all scales together, or else one for each scale
constexpr int kInFlight = 4;
constexpr int kSearchCtas = 4;  // on an SM

struct Job {
  core::VolumeQuantizeProblem problem;
  int64_t scales;
  Divisor parts;  // of each scale's elements
  uint32_t* maxima;
  float* multipliers;
};

// A reader for sources whose entries are each one aligned run of whole vectors.
template <class Vector>
struct Runs {
  Divisor entry_vectors;

  __device__ __forceinline__ Vector load(const core::Volume& source, int64_t item) const {
    const auto [entry, within] = entry_vectors.divide(item);
    Vector vector;
    vector.template load<false>({source.data, source.type},
                                entry * source.outer_stride + within * kVectorElements, 0);
    return vector;
  }
};

struct Singles {
  VolumeElements elements;

  __device__ __forceinline__ quantizer::FloatVector load(const core::Volume& source, int64_t item) const {
    const VolumeElements::Element at = elements[elements.extent().position(item)];
    return {{load_float(source.data, source.type, source.index(at.entry, at.channel, at.at))}};
  }
};

// Each scale has `count` items of the reader's.
template <class Reader>
__global__ void __launch_bounds__(kStrideThreads, kSearchCtas)
    search_volume(const __grid_constant__ Job job, const __grid_constant__ Reader reader, int64_t count) {
  using Vector = decltype(reader.load({}, 0));
  const core::Volume& source = job.problem.source;
  ptx::launch_dependents_and_wait();
  for (int64_t item = blockIdx.x; item < job.scales * job.parts.value(); item += gridDim.x) {
    const auto [scale, part] = job.parts.divide(item);
    uint32_t running_max = 0;
    constexpr int64_t kTurn = kInFlight * kStrideThreads;
    for (int64_t first = part * kTurn + threadIdx.x; first < count; first += job.parts.value() * kTurn) {
      std::array<Vector, kInFlight> vectors;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        vectors[i] = reader.load(source, scale * count + min(first + i * kStrideThreads, count - 1));
#pragma unroll
      for (const Vector& vector : vectors) running_max = vector.reduce_max(running_max);
    }
    const uint32_t amax_bits =
        quantizer::team_max(Vector::amax_bits(running_max, source.type), kStrideThreads);
    if (threadIdx.x == 0) job.maxima[item] = amax_bits;
  }
}

__global__ void __launch_bounds__(kStrideThreads) make_volume_scales(const __grid_constant__ Job job) {
  const core::VolumeQuantizeProblem& problem = job.problem;
  const core::Array& given = problem.given_scales;
  ptx::launch_dependents_and_wait();
  for (int64_t scale = blockIdx.x; scale < job.scales; scale += gridDim.x) {
    uint32_t amax_bits = 0;
    for (int64_t part = threadIdx.x; !given.present() && part < job.parts.value(); part += kStrideThreads)
      amax_bits = max(amax_bits, job.maxima[scale * job.parts.value() + part]);
    amax_bits = quantizer::team_max(amax_bits, kStrideThreads);
    if (threadIdx.x != 0) continue;
    const core::BlockScale block =
        given.present() ? core::given_scale(static_cast<const float*>(given.data)[given.index(0, scale, 0)])
                        : core::searched_scale(amax_bits, problem.amax_cap, DType::e4m3);
    static_cast<float*>(problem.scales.data)[problem.scales.index(0, scale, 0)] = block.scale;
    job.multipliers[scale] = block.multiplier;
  }
}

__global__ void __launch_bounds__(kStrideThreads)
    cast_volume(const __grid_constant__ Job job, const __grid_constant__ VolumeElements elements) {
  const core::VolumeQuantizeProblem& problem = job.problem;
  ptx::launch_dependents_and_wait();
  for_each_position(elements.extent(), [&](const Position& position) {
    const auto [entry, channel, place, at] = elements[position];
    const float value =
        load_float(problem.source.data, problem.source.type, problem.source.index(entry, channel, at));
    const float multiplier = job.multipliers[problem.scale_for_each ? entry : 0];
    static_cast<uint8_t*>(problem.out.data)[problem.out.index(entry, channel, at)] = core::encode_e4m3(
        problem.given_scales.present() ? core::under_given_scale(value, multiplier) : value * multiplier);
  });
}

void search(const Job& job, const Queue& queue) {
  const core::Volume& source = job.problem.source;
  const int64_t entry_elements = source.count() / source.outer;
  const int64_t elements = source.count() / job.scales;
  const bool runs = (source.flat_stride(true) == 1 || source.flat_stride(false) == 1) &&
                    entry_elements % kVectorElements == 0 && source.outer_stride % kVectorElements == 0 &&
                    reinterpret_cast<uintptr_t>(source.data) % sizeof(uint4) == 0;
  const auto launch = [&]<class Reader>(const Reader& reader, int64_t count) {
    launch_kernel(search_volume<Reader>,
                  {.grid = striding_grid(job.scales * job.parts.value(), queue.device),
                   .block = dim3(kStrideThreads),
                   .dependent = true},
                  queue.stream, job, reader, count);
  };
  const Divisor entry_vectors(entry_elements / kVectorElements);
  if (!runs) {
    launch(Singles{VolumeElements(source)}, elements);
  } else if (source.type == DType::f32) {
    launch(Runs<quantizer::FloatVector>{entry_vectors}, elements / kVectorElements);
  } else {
    launch(Runs<quantizer::HalfVector>{entry_vectors}, elements / kVectorElements);
  }
}

void cast(const Job& job, const Queue& queue) {
  const core::Volume& source = job.problem.source;
  const core::MutableVolume& out = job.problem.out;
  const bool dense_rows = out.flat_stride(/*channels_fastest=*/true) == 1 &&
                          out.channels % sizeof(uint4) == 0 &&
                          (out.outer == 1 || out.outer_stride == out.count() / out.outer) &&
                          reinterpret_cast<uintptr_t>(out.data) % sizeof(uint4) == 0;
  if (dense_rows && job.scales == 1 && suits_gathering(source)) {
    const WindowMap map(core::ConvShape::identity(source), source);
    gather_windows(map, {.multiplier = job.multipliers, .given_scale = job.problem.given_scales.present()},
                   {0, map.shape().rows(), out.data, out.type, out.channels}, queue);
    return;
  }
  const VolumeElements elements(out.readable());
  launch_kernel(cast_volume, stride_over(elements.extent(), queue.device, /*dependent=*/true), queue.stream,
                job, elements);
}

}  // namespace
}  // namespace conv

size_t quantize_volume_workspace_bytes(int64_t scales) {
  return sizeof(float) * static_cast<size_t>(scales + std::max(scales, conv::kMostParts));
}

void quantize_volume(const core::VolumeQuantizeProblem& problem, const Context& context) {
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  const conv::Queue queue{device, context.stream};
  const int64_t scales = problem.scale_for_each ? problem.source.outer : 1;
  const int64_t resident = std::min(conv::kMostParts, int64_t{conv::kSearchCtas} * device.processors);
  const int64_t turns =
      ceil_div(problem.source.count() / scales, conv::kInFlight * kStrideThreads * kVectorElements);
  auto* multipliers = reinterpret_cast<float*>(context.workspace.data());
  const conv::Job job{problem, scales, Divisor(std::clamp<int64_t>(resident / scales, 1, turns)),
                      reinterpret_cast<uint32_t*>(multipliers + scales), multipliers};
  if (!problem.given_scales.present()) conv::search(job, queue);
  launch_kernel(conv::make_volume_scales,
                {.grid = striding_grid(scales, device), .block = dim3(kStrideThreads), .dependent = true},
                context.stream, job);
  conv::cast(job, queue);
}

}  // namespace lowmm::cuda
