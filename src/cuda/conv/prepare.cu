// The pass before a convolution, in two or three launches:
//   find_moments    each CTA leaves the moments of its share of the pixels, for each channel; if they are
//   needed make_affines    a CTA for each group turns its norm into a gain and a shift for each channel, and
//   a bound prepare_pixels  normalizes, activates, pads and quantizes
#include <algorithm>
#include <array>
#include <numbers>

#include "cuda/conv/fusion.hpp"
#include "cuda/conv/pixel_teams.cuh"
#include "cuda/cuda.hpp"
#include "cuda/ptx/approximate.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/quantize/fp8_rule.cuh"
#include "cuda/runtime/device.hpp"
#include "plan/pieces.hpp"

namespace lowmm::cuda {
namespace conv {
namespace {

using core::Moments;

constexpr int64_t kMostParts = 512;   // of all batch entries together, or else one for each entry
constexpr int64_t kLeastPixels = 16;  // for a thread of find_moments
constexpr int kLine = 8;              // quads in 128 bytes

struct Job {
  Job(const core::PrepareProblem& given, std::byte* workspace)
      : problem(given),
        teams(given.out),
        places(given.x.dims[0], given.x.dims[1], given.x.dims[2]),
        place_stride(given.x.place_stride().value_or(-1)),
        out_stride(given.out.place_stride().value_or(0)),
        pads(given.out.dims != given.x.dims),
        columns(std::min(teams.vectors(), kStrideThreads)),
        parts(std::min(kMostParts / given.x.outer, ceil_div(places.count(), kLeastPixels * rows()))) {
    planning::Pieces pieces(workspace);
    const int64_t partials = given.needs_moments() ? given.x.outer * parts.value() * given.x.channels : 0;
    moments = pieces.take<Moments>(partials);
    tables = pieces.take<float4>(given.tables() * table_size());
    bound_bits = pieces.take<uint32_t>(1);
    bytes = pieces.used();
  }

  LOWMM_HD int rows() const { return kStrideThreads / columns; }

  // A table has four lines for each kLine vectors, so that a team reads whole ones: the vectors' first four
  // gains, their last four, and the same for the shifts.
  LOWMM_HD int64_t table_size() const { return int64_t{4} * round_up(teams.vectors(), kLine); }
  __device__ __forceinline__ static unsigned table_index(unsigned vector) {
    return vector + vector / kLine * 3 * kLine;
  }

  __device__ __forceinline__ int64_t pixel_index(int64_t entry, int64_t place) const {
    if (place_stride >= 0) return entry * problem.x.outer_stride + place * place_stride;
    return problem.x.index(entry, 0, dims_of(places.position(place)));
  }

  core::PrepareProblem problem;
  PixelTeams teams;
  Extent places;
  int64_t place_stride;  // -1 unless the pixels of x are evenly spaced
  int64_t out_stride;
  bool pads;
  int columns;       // the threads of find_moments that lie along the channels
  Divisor parts;     // of each entry's pixels
  Moments* moments;  // [entry][part][channel]
  float4* tables;
  uint32_t* bound_bits;
  int64_t bytes;
};

// One channel's moments in FP32. They are taken around its first value, so that a large mean cancels nothing.
struct RunningMoments {
  float pivot = 0;
  float sum = 0;
  float squares = 0;
  float least = INFINITY;
  float greatest = -INFINITY;

  __device__ __forceinline__ void add(float value) {
    const float distance = value - pivot;
    sum += distance;
    squares = fmaf(distance, distance, squares);
    least = fminf(least, value);
    greatest = fmaxf(greatest, value);
  }

  __device__ __forceinline__ Moments around_zero(int64_t count) const {
    const double pivots = static_cast<double>(count) * pivot;
    return {sum + pivots, squares + pivot * (2.0 * sum + pivots), least, greatest};
  }
};

template <class Vector>
__global__ void __launch_bounds__(kStrideThreads, 2) find_moments(const __grid_constant__ Job job) {
  __shared__ Moments of_thread[kStrideThreads];
  const core::Array x = core::channels_of(job.problem.x);
  const int64_t channels = job.problem.x.channels;
  const int row = static_cast<int>(threadIdx.x) / job.columns;
  const int64_t step = job.parts.value() * job.rows();
  ptx::launch_dependents_and_wait();
  if (blockIdx.x == 0 && threadIdx.x == 0) *job.bound_bits = 0;
  for (int64_t item = blockIdx.x; item < job.problem.x.outer * job.parts.value(); item += gridDim.x) {
    const auto [entry, part] = job.parts.divide(item);
    for (int first = 0; first < job.teams.vectors(); first += job.columns) {
      const int vector = first + static_cast<int>(threadIdx.x) % job.columns;
      const int count = cut(kVectorElements, channels - int64_t{vector} * kVectorElements);
      const int64_t end = row < job.rows() && count > 0 ? job.places.count() : 0;
      std::array<RunningMoments, kVectorElements> running;
      int64_t taken = 0;
      for (int64_t place = part * job.rows() + row; place < end; place += kHeld * step) {
        std::array<Vector, kHeld> held;
#pragma unroll
        for (int slot = 0; slot < kHeld; ++slot) {
          if (place + slot * step < end)
            held[slot] = load_vector<Vector>(x, job.pixel_index(entry, place + slot * step), vector, count);
        }
#pragma unroll
        for (int slot = 0; slot < kHeld; ++slot) {
          if (place + slot * step >= end) break;
          const Values values = held[slot].values(x.type);
#pragma unroll
          for (int i = 0; i < kVectorElements; ++i) {
            if (slot == 0 && taken == 0) running[i].pivot = values[i];
            running[i].add(values[i]);
          }
          ++taken;
        }
      }
#pragma unroll
      for (int i = 0; i < kVectorElements; ++i) {
        Moments all = running[i].around_zero(taken);
        of_thread[threadIdx.x] = all;
        __syncthreads();
        if (row == 0 && i < count) {
#pragma unroll 1
          for (int other = 1; other < job.rows(); ++other)
            all.add(of_thread[other * job.columns + threadIdx.x]);
          job.moments[item * channels + vector * kVectorElements + i] = all;
        }
        __syncthreads();
      }
    }
  }
}

// Every thread of the CTA calls it, and gets the same result.
__device__ __forceinline__ Moments moments_of_group(const Job& job, int64_t entry, int64_t first_channel) {
  __shared__ Moments of_thread[kStrideThreads];
  const int64_t width = job.problem.group_channels();
  const Moments* partials = job.moments + entry * job.parts.value() * job.problem.x.channels + first_channel;
  Moments all = Moments::of_nothing();
#pragma unroll 4
  for (int64_t i = threadIdx.x; i < job.parts.value() * width; i += kStrideThreads)
    all.add(partials[i / width * job.problem.x.channels + i % width]);
  __syncthreads();  // the result for an earlier group has been read
  of_thread[threadIdx.x] = all;
  for (unsigned half = kStrideThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) of_thread[threadIdx.x].add(of_thread[threadIdx.x + half]);
  }
  __syncthreads();
  return of_thread[0];
}

__global__ void __launch_bounds__(kStrideThreads) make_affines(const __grid_constant__ Job job) {
  const core::PrepareProblem& problem = job.problem;
  const int vectors = job.teams.vectors();
  ptx::launch_dependents_and_wait();
  for (int64_t item = blockIdx.x; item < problem.tables() * problem.groups; item += gridDim.x) {
    const int64_t entry = item / problem.groups;
    const int64_t first = item % problem.groups * problem.group_channels();
    const int64_t last = first + problem.group_channels();
    const int64_t end =
        last == problem.x.channels ? vectors * kVectorElements : last;  // fills the last vector
    const Moments moments = problem.needs_moments() ? moments_of_group(job, entry, first) : Moments{};
    uint32_t bound_bits = 0;
    for (int64_t channel = first + threadIdx.x; channel < end; channel += kStrideThreads) {
      const core::ChannelAffine affine =
          channel < last ? problem.affine(channel, moments) : core::ChannelAffine{};
      float4* quad = job.tables + entry * job.table_size() + Job::table_index(channel / kVectorElements) +
                     channel / 4 % 2 * kLine;
      reinterpret_cast<float*>(quad)[channel % 4] = affine.gain;
      reinterpret_cast<float*>(quad + 2 * kLine)[channel % 4] = affine.shift;
      bound_bits = max(bound_bits, affine.bound_bits);
    }
    bound_bits = quantizer::team_max(bound_bits, kStrideThreads);
    if (threadIdx.x != 0) continue;
    if (problem.needs_moments()) {
      atomicMax(job.bound_bits, bound_bits);
    } else {
      *job.bound_bits = bound_bits;  // of the only item
    }
  }
}

__device__ __forceinline__ float silu(float x) {
  return x * ptx::reciprocal_flushed(1.0F + ptx::exp2_flushed(-std::numbers::log2e_v<float> * x));
}

// Instructions bound this kernel, so the usual types are constants. `none` leaves a type to run time.
template <class Vector, DType kIn = DType::none, DType kOut = DType::none>
__global__ void __launch_bounds__(kStrideThreads, sizeof(Vector) == sizeof(uint4) ? 4 : 2)
    prepare_pixels(const __grid_constant__ Job job) {
  constexpr bool kWhole = Vector::kAligned;
  const core::PrepareProblem& problem = job.problem;
  const PixelTeams& teams = job.teams;
  core::Array x = core::channels_of(problem.x);
  core::MutableArray out = core::channels_of(problem.out);
  if constexpr (kIn != DType::none) {
    x.type = kIn;
    out.type = kOut;
  }
  const int vectors = teams.vectors();
  const bool rms = problem.norm == ChannelNorm::rms;
  const float mean_factor = 1.0F / static_cast<float>(problem.x.channels);
  ptx::launch_dependents_and_wait();
  const core::BlockScale scale = problem.fp8_scale(*job.bound_bits);
  if (problem.scale != nullptr && blockIdx.x == 0 && threadIdx.x == 0) *problem.scale = scale.scale;

  teams.for_each_pixel([&](int64_t entry, int64_t place, bool live) {
    const int64_t pixel = job.pads ? problem.x.index(entry, 0, problem.source_of(teams.at(place)))
                                   : job.pixel_index(entry, place);
    const int64_t out_pixel = entry * problem.out.outer_stride + place * job.out_stride;
    const float4* table = job.tables + (problem.needs_moments() ? entry * job.table_size() : 0);
    std::array<Vector, kHeld> held;
    const auto load = [&](int first) {
      teams.for_each_held(first, [&](int slot, int vector, int count) {
        held[slot] = load_vector<Vector>(x, pixel, vector, count);
      });
    };

    float inverse = 1;
    if (rms) {
      float squares = 0;
      for (int first = 0; first < vectors; first += teams.turn()) {
        load(first);
        teams.for_each_held(first, [&](int slot, int /*vector*/, int /*count*/) {
#pragma unroll
          for (const float value : held[slot].values(x.type)) squares = fmaf(value, value, squares);
        });
      }
      for (int distance = teams.lanes() / 2; distance > 0; distance /= 2)
        squares += __shfl_xor_sync(~0U, squares, distance);
      inverse = rsqrtf(fmaf(squares, mean_factor, problem.eps));
    }

    for (int first = 0; live && first < vectors; first += teams.turn()) {
      if (!rms || vectors > teams.turn()) load(first);
      teams.for_each_held(first, [&](int slot, int vector, int count) {
        const float4* quads = table + Job::table_index(vector);
        const auto gains = core::bit_cast<Values>(std::array{quads[0], quads[kLine]});
        const auto shifts = core::bit_cast<Values>(std::array{quads[2 * kLine], quads[3 * kLine]});
        Values values = held[slot].values(x.type);
#pragma unroll
        for (int i = 0; i < kVectorElements; ++i) values[i] = fmaf(values[i] * inverse, gains[i], shifts[i]);
        if (problem.silu) {
#pragma unroll
          for (float& value : values) value = silu(value);
        }
        const int64_t index = vector_index<kWhole>(out, out_pixel, vector);
        if (out.type != DType::e4m3) return store_vector<kWhole>(out, index, count, values);
        if (problem.given_scale != nullptr) {
#pragma unroll
          for (float& value : values) value = core::under_given_scale(value, scale.multiplier);
        } else {
#pragma unroll
          for (float& value : values) value *= scale.multiplier;
        }
        quantizer::store_bytes<kWhole>(out, index, count, quantizer::encode_fp8<DType::e4m3>(values));
      });
    }
  });
}

template <class Vector>
auto pixels_kernel(DType in, DType out) {
  if constexpr (std::is_same_v<Vector, quantizer::HalfVector>) {
    using enum DType;
    if (in == bf16 && out == bf16) return prepare_pixels<Vector, bf16, bf16>;
    if (in == bf16 && out == e4m3) return prepare_pixels<Vector, bf16, e4m3>;
    if (in == f16 && out == f16) return prepare_pixels<Vector, f16, f16>;
    if (in == f16 && out == e4m3) return prepare_pixels<Vector, f16, e4m3>;
  }
  return prepare_pixels<Vector>;
}

}  // namespace
}  // namespace conv

size_t prepare_workspace_bytes(const core::PrepareProblem& problem) {
  return conv::Job(problem, nullptr).bytes;
}

void prepare(const core::PrepareProblem& problem, const Context& context) {
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  const conv::Job job(problem, context.workspace.data());
  const auto over = [&](int64_t items) {
    return LaunchShape{
        .grid = striding_grid(items, device), .block = dim3(kStrideThreads), .dependent = true};
  };
  const bool whole = conv::has_whole_vectors(problem.x) && conv::has_whole_vectors(problem.out);
  conv::with_vector(whole, problem.x.type, [&]<class Vector>(Vector) {
    if (problem.needs_moments())
      launch_kernel(conv::find_moments<Vector>, over(problem.x.outer * job.parts.value()), context.stream,
                    job);
    launch_kernel(conv::make_affines, over(problem.tables() * problem.groups), context.stream, job);
    launch_kernel(conv::pixels_kernel<Vector>(problem.x.type, problem.out.type),
                  job.teams.launch_shape(device), context.stream, job);
  });
}

}  // namespace lowmm::cuda
