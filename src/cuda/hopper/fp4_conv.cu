// A convolution under FP4 fake quantization whose windows never reach memory. Each warpgroup copies patches
// of x to shared memory, reads its windows from them as wgmma's A fragments, and quantizes those in
// registers. The warpgroups share only the ring of filters, so one's wgmmas run while the others quantize.
#include <array>
#include <cstdint>

#include "cuda/conv/fp4_scale.hpp"
#include "cuda/epilogue.cuh"
#include "cuda/hopper/fp4_conv.hpp"
#include "cuda/hopper/tensor_map.hpp"
#include "cuda/pair_codec.cuh"
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/nan_max.cuh"
#include "cuda/ptx/tma.cuh"
#include "cuda/ptx/wgmma.cuh"
#include "cuda/runtime/launch.hpp"
#include "cuda/shared_memory.cuh"
#include "cuda/small_divisor.hpp"

namespace lowmm::cuda::hopper {
namespace {

using conv::Fp4Scale;
using planning::Fp4Launch;
using planning::Fp4Patch;

constexpr int kDepth = Fp4Launch::kDepth;
constexpr int kStepDepth = 16;  // of one wgmma
constexpr int kSteps = kDepth / kStepDepth;
constexpr int kBoxBytes = Fp4Launch::kStageBytes / 2;
constexpr int kHalfWidth = Fp4Launch::kTileWidth / 2;

using Step = std::array<float2, 4>;  // a thread's columns of one wgmma, each in its left and its right row
using Stage = std::array<Step, kSteps>;
using Fragments = std::array<ptx::Fragment, kSteps>;
using Acc = float[Fp4Launch::kFilters / 2];

struct Job {
  CUtensorMap filter;
  ptx::Box box_step;  // to the filter's next 128 bytes of K
  core::ConvShape shape;
  core::Volume x;
  core::Output out;
  int64_t batch_stride;  // of the output
  const float* act_amax;
  int k;
  Fp4Patch patch;
  SmallDivisor taps, window_lines, window_width, patch_lines, patch_width;
  Extent tiles;  // [frame of any batch entry, tile across, tile down]
  Divisor frames;
  Divisor filter_tiles;
  int64_t ctas;
};

// A thread's coordinates.
struct Self {
  int warpgroup;
  int thread;  // in it
  int part;    // its offset in shared memory

  __device__ int line() const { return thread / 32; }
  __device__ int pixel() const { return thread % 32 / 4; }
  __device__ int quad_lane() const { return thread % 4; }
};

struct Tile {
  int64_t batch;
  core::Dims3 at;  // its first output pixel
  int first_filter;
  bool repeated;  // it lies past the last tile, and repeats that one
};

__device__ __forceinline__ Tile tile_of(const Job& job, const Self& self, int64_t cta) {
  const auto [group, filters] = job.filter_tiles.divide(cta);
  const int64_t index = group * (blockDim.x / 128) + self.warpgroup;
  const Position place = job.tiles.position(min(index, job.tiles.count() - 1));
  const auto [batch, frame] = job.frames.divide(place.batch);
  return {batch,
          {static_cast<int>(frame), static_cast<int>(place.column) * Fp4Launch::kTileLines,
           static_cast<int>(place.row) * Fp4Launch::kTileWidth},
          static_cast<int>(filters) * Fp4Launch::kFilters,
          index >= job.tiles.count()};
}

// One role's position in the ring of filters. The CTA's first thread also fills it, two stages ahead.
class FilterRing {
 public:
  __device__ static void set_up() {
    for (FilterRing ring; ring.lap_ == 0; ring = ring.next()) {
      ptx::barrier_init(ring.full(), 1);
      ptx::barrier_init(ring.empty(), static_cast<int>(blockDim.x / 32));
    }
    ptx::barrier_init_fence();
  }

  __device__ FilterRing next() const {
    FilterRing ring = *this;
    if (++ring.slot_ == Fp4Launch::kStages) ring.slot_ = 0;
    if (ring.slot_ == 0) ring.lap_ ^= 1U;
    return ring;
  }

  __device__ __forceinline__ void load(const Job& job, int first_filter, int column) const {
    if (threadIdx.x == 0 && column < job.k) {
      ptx::barrier_wait(empty(), lap_ ^ 1U);
      ptx::barrier_arrive_expecting(full(), Fp4Launch::kStageBytes);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int box = column / (kDepth / 2) + half;
        ptx::load_box(stage() + half * kBoxBytes, job.filter,
                      ptx::Box{box * job.box_step.x, first_filter, box * job.box_step.z}, full());
      }
    }
    __syncwarp();
  }

  __device__ __forceinline__ void start(Acc& acc, Fragments& windows) const {
#pragma unroll
    for (ptx::Fragment& fragment : windows) ptx::pin(fragment);
    ptx::barrier_wait(full(), lap_);
    const uint32_t first = ptx::tile_descriptor(stage());
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      ptx::wgmma<ptx::MmaType::bf16>(acc, windows[step], first + step / 4 * (kBoxBytes / 16) + step % 4 * 2,
                                     true);
    ptx::wgmma_commit();
  }

  __device__ __forceinline__ void finish(Acc& acc) const {
    ptx::wgmma_wait<0>();
    ptx::pin(acc);
    if (ptx::elect_one()) ptx::barrier_arrive(empty());
  }

 private:
  __device__ uint32_t stage() const { return shared_address(slot_ * Fp4Launch::kStageBytes); }
  __device__ uint32_t full() const { return shared_address(Fp4Patch::kBarriersAt + 16 * slot_); }
  __device__ uint32_t empty() const { return full() + 8; }

  int slot_ = 0;
  uint32_t lap_ = 0;
};

// Fills a warpgroup's ring of channels, and the table that says where each column lies in it. Padding and the
// channels past the last are zeros.
class PatchLoader {
 public:
  __device__ __forceinline__ PatchLoader(const Job& job, const Self& self, const Tile& tile)
      : job_(job), self_(self), tap_(self.thread), tap_slot_(job.taps.divide(tap_)) {
    const core::ConvShape& shape = job.shape;
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      int across = (self.thread + 128 * i) / 2;
      int line = job.patch_width.divide(across);
      const int frame = job.patch_lines.divide(line);
      const int half = self.thread % 2;
      const core::Dims3 pixel{tile.at[0], tile.at[1], tile.at[2] + half * kHalfWidth};
      const core::Dims3 step{frame * shape.dilation[0], line, across};
      core::Dims3 at{};
      bool inside = true;
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) {
        at[axis] = pixel[axis] * shape.stride[axis] - shape.pad_before[axis] + step[axis];
        inside = inside && at[axis] >= 0 && at[axis] < shape.input[axis];
      }
      source(i) = static_cast<const float*>(job.x.data) + job.x.index(tile.batch, 0, at);
      const int pair = frame * job.patch.frame_pitch + line * job.patch.line_pitch + across;
      to_[i] = frame < shape.window[0] ? pair * Fp4Patch::kPairBytes + 4 * half + (inside ? kInside : 0)
                                       : kPastPatch;
    }
  }

  // The byte offset in a patch of a tap, for the tile's first pixel.
  __device__ static int offset_of(const Job& job, int tap) {
    int line = job.window_width.divide(tap);
    const int frame = job.window_lines.divide(line);
    return Fp4Patch::kPairBytes *
           (frame * job.patch.frame_pitch + line * job.shape.dilation[1] * job.patch.line_pitch +
            tap * job.shape.dilation[2]);
  }

  // A stage's table. In it, a thread's four columns of each step are neighbours.
  __device__ static int table_of(const Self& self, int column) {
    return self.part + column % (4 * kDepth) * 4;
  }

  // Makes the stage at `column` readable, once the warpgroup has read those before it.
  __device__ __forceinline__ void advance_to(int column) {
    if ((column & (job_.patch.block - 1)) != 0 || column >= job_.k) return;
    ptx::wait_for_words();
    ptx::sync_warpgroup(1 + self_.warpgroup);
    if (column + job_.patch.block < job_.k) load(column + job_.patch.block);
  }

  // Starts on the block from `first` on. The one before the previous must have been read.
  __device__ __forceinline__ void load(int first) {
    const int end = first + job_.patch.block;
    std::array<const float*, kValues> from;
#pragma unroll
    for (int i = 0; i < kValues; ++i) from[i] = source(i);
#pragma unroll 1
    for (; loaded_ < end; loaded_ += job_.taps.value()) {
      const int patch = patch_in(slot_);
      const int copied = loaded_ < job_.k ? kInside : 0;
#pragma unroll
      for (int i = 0; i < kValues; ++i) {
        const int to = patch + (to_[i] & ~kInside);
        ptx::copy_words<1>(shared_address(to), from[i], (to_[i] & copied) != 0);
        if ((to_[i] & (copied | kPastPatch)) == 0) shared_at<float>(to) = 0;
        from[i] += job_.x.channel_stride;
      }
      if (++slot_ == job_.patch.slots) slot_ = 0;
    }
#pragma unroll
    for (int i = 0; i < kValues; ++i) source(i) = from[i];
    const int thread = self_.thread;
    const int entry = thread / 16 * 16 + thread % 8 / 2 * 4 + thread % 16 / 8 * 2 + thread % 2;
#pragma unroll 1
    for (int column = first; column < end; column += kDepth) {
      shared_at<int>(table_of(self_, column) + 4 * entry) =
          patch_in(tap_slot_) + shared_at<int>(Fp4Patch::kTapsAt + 4 * tap_);
      tap_ += kDepth;
      tap_slot_ += job_.taps.divide(tap_);
      if (tap_slot_ >= job_.patch.slots) tap_slot_ -= job_.patch.slots;
    }
  }

 private:
  static constexpr int kValues = Fp4Patch::kMostValues / 128;
  static constexpr int kInside = 1;
  static constexpr int kPastPatch = 2;

  // Where one of the thread's values lies in the next channel. The main loop has no registers for it.
  __device__ const float*& source(int value) const {
    return shared_at<const float*>(self_.part + Fp4Patch::kSourcesAt + 8 * (128 * value + self_.thread));
  }

  __device__ int patch_in(int slot) const {
    return self_.part + Fp4Patch::kChannelsAt + slot * job_.patch.channel_pitch * Fp4Patch::kPairBytes;
  }

  const Job& job_;
  const Self& self_;
  int tap_;  // of this thread's column in the next table
  int tap_slot_;
  int loaded_ = 0;  // the columns of the channels so far
  int slot_ = 0;
  std::array<int, kValues> to_;  // kPastPatch, or an offset in a patch, plus kInside unless it is padding
};

// `window` is the offset of the thread's left pixel in a patch.
__device__ __forceinline__ Step read_step(const Self& self, int window, int column, int step) {
  const int4 at = shared_at<int4>(PatchLoader::table_of(self, column) + 16 * (4 * step + self.quad_lane()));
  return {shared_at<float2>(window + at.x), shared_at<float2>(window + at.y),
          shared_at<float2>(window + at.z), shared_at<float2>(window + at.w)};
}

__device__ __forceinline__ void raise(float2& amax, const Step& step) {
#pragma unroll
  for (const float2& pair : step)
    amax = {ptx::max_or_nan(amax.x, fabsf(pair.x)), ptx::max_or_nan(amax.y, fabsf(pair.y))};
}

// The scales of a quad's left and right row, from each lane's share of their amax. A lane works out only one.
__device__ __forceinline__ std::array<Fp4Scale, 2> scales_of(float2 amax, float global) {
  const bool right = threadIdx.x % 2 != 0;
  float whole = ptx::max_or_nan(right ? amax.y : amax.x, __shfl_xor_sync(~0U, right ? amax.x : amax.y, 1));
  whole = ptx::max_or_nan(whole, __shfl_xor_sync(~0U, whole, 2));
  const auto own = core::bit_cast<uint3>(Fp4Scale(whole, global));
  const auto of_lane = [&](int lane) {
    const auto word = [&](uint32_t value) { return __shfl_sync(~0U, value, lane, 2); };
    return core::bit_cast<Fp4Scale>(uint3{word(own.x), word(own.y), word(own.z)});
  };
  return {of_lane(0), of_lane(1)};
}

__device__ __forceinline__ Fragments quantized(Stage& steps, const std::array<Fp4Scale, 2>& scales) {
  if (__any_sync(~0U, scales[0].saturates() || scales[1].saturates())) {
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      float2& pair = steps[i / 4][i % 4];
      pair = {scales[0].clamped(pair.x), scales[1].clamped(pair.y)};
    }
  }
  Fragments fragments;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const float2 first = steps[step][i];
      const float2 second = steps[step][i + 1];
      fragments[step][i] = narrow_pair({scales[0](first.x), scales[0](second.x)}, DType::bf16);
      fragments[step][i + 1] = narrow_pair({scales[1](first.y), scales[1](second.y)}, DType::bf16);
    }
  }
  return fragments;
}

// Calls visit(accumulator, its element of `array`) for those that lie inside the output.
template <class Element, class Visit>
__device__ __forceinline__ void for_each_output(const Job& job, const Self& self, const Tile& tile, Acc& acc,
                                                Element* array, const Visit& visit) {
  const core::Dims3& size = job.shape.output;
  const core::MutableArray& out = job.out.values;
  const int line = tile.at[1] + self.line();
  const int across = tile.at[2] + self.pixel();
  const int filter = tile.first_filter + 2 * self.quad_lane();
  const int filters = line < size[1] ? cut(Fp4Launch::kFilters, job.shape.filters - filter) : 0;
  const int64_t pixel = (int64_t{tile.at[0]} * size[1] + line) * size[2] + across;
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const int right = corner / 2 * kHalfWidth;
    if (across + right >= size[2]) continue;
    Element* element =
        array + tile.batch * job.batch_stride + out.index(0, pixel + right, filter + corner % 2);
#pragma unroll
    for (int unit = 0; unit < Fp4Launch::kFilters / 8; ++unit, element += 8 * out.column_stride) {
      if (8 * unit + corner % 2 < filters) visit(acc[4 * unit + corner], *element);
    }
  }
}

__device__ __forceinline__ void store(const Job& job, const Self& self, const Tile& tile, Acc& acc) {
#pragma unroll
  for (int i = 0; i < Fp4Launch::kFilters / 2; ++i)
    acc[i] +=
        shared_at<float>(self.part + Fp4Patch::kBiasAt + 4 * (i / 4 * 8 + 2 * self.quad_lane() + i % 2));
  const auto add_and_store = [&]<class Element>(Element* values, const auto& widen, const auto& narrow) {
    if (job.out.accumulate) {
      for_each_output(job, self, tile, acc, static_cast<const Element*>(job.out.addend().data),
                      [&](float& sum, Element addend) { sum += widen(addend); });
    }
    for_each_output(job, self, tile, acc, values, [&](float sum, Element& value) { value = narrow(sum); });
  };
  const DType type = job.out.values.type;
  const auto same = [](float value) { return value; };
  if (type == DType::f32) return add_and_store(static_cast<float*>(job.out.values.data), same, same);
  add_and_store(
      static_cast<uint16_t*>(job.out.values.data), [&](uint16_t code) { return upcast_pair(code, type).x; },
      [&](float sum) { return static_cast<uint16_t>(narrow_pair({sum, 0}, type)); });
}

__global__ void __launch_bounds__(Fp4Launch::kMostWarpgroups * 128, 1)
    fp4_conv_kernel(const __grid_constant__ Job job) {
  const auto thread = static_cast<int>(threadIdx.x);
  const int warpgroup = __shfl_sync(~0U, thread / 128, 0);
  const Self self{warpgroup, thread % 128, Fp4Patch::kPartsAt + warpgroup * job.patch.part_bytes()};
  const int window = Fp4Patch::kPairBytes * (self.line() * job.shape.stride[1] * job.patch.line_pitch +
                                             self.pixel() * job.shape.stride[2]);
  if (thread == 0) FilterRing::set_up();
  if (thread < job.taps.value())
    shared_at<int>(Fp4Patch::kTapsAt + 4 * thread) = PatchLoader::offset_of(job, thread);
  __syncthreads();
  ptx::launch_dependents_and_wait();
  const float global = core::fp4_global_scale(*job.act_amax);

  FilterRing ring;
  for (int64_t cta = blockIdx.x; cta < job.ctas; cta += gridDim.x) {
    const Tile tile = tile_of(job, self, cta);
    ring.load(job, tile.first_filter, 0);
    ring.next().load(job, tile.first_filter, kDepth);
    PatchLoader patches(job, self, tile);
    patches.load(0);
    shared_at<float>(self.part + Fp4Patch::kBiasAt + 4 * self.thread) =
        bias_at(job.out, 0, min(int64_t{tile.first_filter + self.thread}, job.shape.filters - 1));
    patches.advance_to(0);
    Acc acc{};
    float2 amax{};  // of the thread's values in a block, whose second stage is read twice
    int column = 0;
#pragma unroll 1
    do {
      if ((column & (job.patch.block - 1)) == 0) {
        amax = {};
#pragma unroll 2
        for (int step = 0; job.patch.block > kDepth && step < kSteps; ++step)
          raise(amax, read_step(self, window, column + kDepth, step));
      }
      Stage steps;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        steps[step] = read_step(self, window, column, step);
        raise(amax, steps[step]);
      }
      Fragments fragments = quantized(steps, scales_of(amax, global));
      ring.start(acc, fragments);
      ring.next().next().load(job, tile.first_filter, column + 2 * kDepth);
      patches.advance_to(column + kDepth);
      ring.finish(acc);
      ring = ring.next();
    } while ((column += kDepth) < job.k);
    if (const Tile again = tile_of(job, self, cta); !again.repeated) store(job, self, again, acc);
    ptx::sync_warpgroup(1 + warpgroup);
  }
}

CUtensorMap map_of(const core::Matrix& filter) {
  const void* data = filter.elements.data;
  if (filter.packing == Packing::plain)
    return make_tensor_map(data, {2 * filter.k, filter.rows, 1}, 2 * filter.elements.row_stride, 0,
                           Fp4Launch::kFilters);
  const core::KBlockLayout layout = filter.k_block_layout();
  return make_tensor_map(data, {planning::kStageBytes, layout.padded_rows, layout.k_blocks},
                         layout.offset(1, 0), layout.offset(0, planning::kStageBytes), Fp4Launch::kFilters);
}

}  // namespace

void launch(const core::ConvProblem& problem, const Fp4Launch& plan, const planning::DeviceModel& device,
            const Context& context) {
  const core::ConvShape& shape = problem.shape;
  const core::Matrix filter = problem.gemm(core::FilterOrder::channels).w;
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the planner has checked it
  const Fp4Patch patch = Fp4Patch::of(shape, problem.fp4_block).value();
  const core::MutableArray& out = problem.out.values;
  const Job job{
      .filter = map_of(filter),
      .box_step =
          filter.packing == Packing::plain ? ptx::Box{planning::kStageBytes, 0, 0} : ptx::Box{0, 0, 1},
      .shape = shape,
      .x = problem.x,
      .out = problem.out,
      .batch_stride = problem.batch_merged ? shape.pixels() * out.row_stride : out.batch_stride,
      .act_amax = problem.act_amax,
      .k = static_cast<int>(filter.k),
      .patch = patch,
      .taps = SmallDivisor(shape.taps()),
      .window_lines = SmallDivisor(shape.window[1]),
      .window_width = SmallDivisor(shape.window[2]),
      .patch_lines = SmallDivisor(patch.lines),
      .patch_width = SmallDivisor(patch.width),
      .tiles = Extent(shape.batch * shape.output[0], ceil_div(shape.output[2], Fp4Launch::kTileWidth),
                      ceil_div(shape.output[1], Fp4Launch::kTileLines)),
      .frames = Divisor(shape.output[0]),
      .filter_tiles = Divisor(ceil_div(shape.filters, Fp4Launch::kFilters)),
      .ctas = plan.ctas(shape)};
  launch_kernel(fp4_conv_kernel,
                {.grid = striding_grid(job.ctas, device),
                 .block = dim3(128 * plan.warpgroups),
                 .shared_bytes = static_cast<size_t>(patch.shared_bytes(plan)),
                 .dependent = true},
                context.stream, job);
}

}  // namespace lowmm::cuda::hopper
