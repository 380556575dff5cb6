// Implicit GEMM: the portable GEMM kernel, with a loader that copies A from the windows of x.
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "cuda/conv/launches.hpp"
#include "cuda/portable/kernel.cuh"
#include "cuda/portable/portable.hpp"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda::conv {
namespace {

struct Source {
  WindowMap map;
  Divisor tap_channels;
};

// A thread copies 16 bytes from the same place in every few rows of a panel, so they share their tap.
template <class Config>
class WindowLoader : public portable::Loader<Config, Config::kBlockM> {
  static constexpr int kUnitBytes = 16;
  static constexpr int kMostRows = Config::kBlockM * Config::kTile.depth * 2 / kUnitBytes / Config::kThreads;

 public:
  __device__ __forceinline__ WindowLoader(const portable::OperandPanel& operand, const portable::Rows& rows,
                                          const Source& source)
      : portable::Loader<Config, Config::kBlockM>(operand, rows), panel_(operand.panel), source_(source) {
    const int row = static_cast<int>(threadIdx.x) >> row_shift();
    offset_ = panel_.offset(row, byte());
    rows_left_ = rows.count - row;
    const int64_t first = rows.batch * operand.matrix.rows + rows.first;
#pragma unroll
    for (int i = 0; i < kMostRows; ++i)
      windows_[i] = source.map.row(first + min(row + i * row_step(), rows.count - 1));
  }

  __device__ __forceinline__ void load_panel(int64_t column, std::byte* stage) const {
    const WindowMap& map = source_.map;
    const int shift = panel_.element_shift;
    const auto [tap, channel] = source_.tap_channels.divide(column + (byte() >> shift));
    const Place step = tap < map.shape().taps() && channel < map.x().channels
                           ? map.column(channel, map.tap(tap))
                           : WindowMap::nowhere();
#pragma unroll
    for (int i = 0; i < kMostRows; ++i) {
      if (i * row_step() >= rows_left_) break;
      const bool inside = map.inside(windows_[i], step);
      const int64_t index = inside ? windows_[i].index + step.index : 0;
      ptx::copy_async<kUnitBytes>(stage + offset_ + (i * row_step() << panel_.pitch_shift),
                                  static_cast<const std::byte*>(map.x().data) + (index << shift),
                                  inside ? kUnitBytes : 0);
    }
  }

 private:
  // A row of a stage has 2^row_shift() units.
  __device__ __forceinline__ int row_shift() const {
    constexpr int kOfBytes = trailing_zeros(Config::kDepth / kUnitBytes);
    return kOfBytes + panel_.element_shift;
  }
  __device__ __forceinline__ int row_step() const { return Config::kThreads >> row_shift(); }
  __device__ __forceinline__ int byte() const {
    return (static_cast<int>(threadIdx.x) & ((1 << row_shift()) - 1)) * kUnitBytes;
  }

  const planning::PanelLayout& panel_;
  const Source& source_;
  std::array<Place, kMostRows> windows_;
  int offset_;
  int rows_left_;
};

// A convolution's operands have no 4-bit elements, which saves the registers of their dequantizer.
template <class Base>
struct Arithmetic : Base {
  static constexpr bool kTakesNibbles = false;
};

// The epilogue for an output whose pixels are contiguous, as they are in NCDHW.
template <class Config>
__device__ __forceinline__ void store_planes(const core::Output& out, const portable::WorkItem& item,
                                             const float* staging) {
  const int pixel = static_cast<int>(threadIdx.x) % Config::kBlockM;
  if (pixel >= item.tokens) return;
#pragma unroll 4
  for (int filter = static_cast<int>(threadIdx.x) / Config::kBlockM; filter < item.weights;
       filter += Config::kThreads / Config::kBlockM) {
    finish(out, item.out_batch, item.token + pixel, item.weight + filter,
           staging[pixel * planning::staging_pitch(Config::kBlockN) + filter]);
  }
}

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, Config::kMinCtas)
    portable_conv_kernel(const __grid_constant__ portable::Parameters parameters,
                         const __grid_constant__ Source source) {
  std::byte* const shared = portable::dynamic_shared_memory();
  for (int64_t index = blockIdx.x; index < parameters.work.count(); index += gridDim.x) {
    const portable::WorkItem item = parameters.work.item(index);
    portable::PanelMainloop<Config, WindowLoader<Config>> mainloop(parameters.operands, item, source);
    ptx::wait_for_previous_grid();
    portable::stage_acc<Config>(mainloop, item, shared, parameters.operands.w.panel.end);
    const auto* staging = reinterpret_cast<const float*>(shared);
    if (parameters.out.values.row_stride == 1) {
      store_planes<Config>(parameters.out, item, staging);
    } else {
      portable::store_tile<Config>(parameters.out, item, staging);
    }
  }
}

using Kernel = void (*)(portable::Parameters, Source);

template <class Base, size_t kTile>
constexpr Kernel kernel_or_null() {
  if constexpr (planning::loads_windows(planning::kPortableTiles[kTile])) {
    return portable_conv_kernel<portable::Config<Arithmetic<Base>, kTile>>;
  } else {
    return nullptr;
  }
}

template <class Base>
Kernel kernel_for(int tile) {
  return [tile]<size_t... kTiles>(std::index_sequence<kTiles...>) {
    return std::array{kernel_or_null<Base, kTiles>()...}.at(tile);
  }(std::make_index_sequence<planning::kPortableTiles.size()>());
}

}  // namespace

void launch_portable(const core::ConvProblem& problem, const planning::PortableLaunch& plan,
                     const planning::DeviceModel& device, const Context& context) {
  const core::FilterLayout layout = problem.filter_layout(core::FilterOrder::taps);
  const core::GemmProblem gemm = problem.gemm(layout.order);
  const planning::PortableTile& tile = planning::kPortableTiles.at(plan.tile);
  const planning::GemmTraits traits = planning::traits_of(gemm);
  const portable::Parameters parameters{
      .operands = portable::operands_of(gemm, traits, tile),
      .work = portable::Work(gemm.batch, gemm.m, gemm.n, gemm.k, tile, plan.split_k),
      .out = plan.split_k > 1 ? core::Output{portable::partial_sums(gemm, context), {}, false} : gemm.out};
  const LaunchShape shape{
      .grid = striding_grid(parameters.work.count(), device),
      .block = dim3(tile.threads()),
      .shared_bytes = static_cast<size_t>(planning::PortableLayout::of(tile, traits).shared_bytes),
      .dependent = true};
  // FP16 holds FP8 exactly.
  const Kernel kernel =
      problem.operands == DType::f32    ? kernel_for<portable::FloatArithmetic<false>>(plan.tile)
      : problem.operands == DType::bf16 ? kernel_for<portable::HalfArithmetic<DType::bf16>>(plan.tile)
                                        : kernel_for<portable::HalfArithmetic<DType::f16>>(plan.tile);
  launch_kernel(kernel, shape, context.stream, parameters,
                Source{WindowMap(problem.shape, problem.x), Divisor(layout.tap_channels)});
}

}  // namespace lowmm::cuda::conv
