// Turns a convolution and its plan into a kernel's argument.
#include <numeric>

#include "cuda/hopper/params.hpp"
#include "cuda/hopper/tensor_map.hpp"

namespace lowmm::cuda::hopper {
namespace {

Params window_params(const core::ConvProblem& problem, const planning::HopperLaunch& plan) {
  Params params = params_of(problem.gemm(core::FilterOrder::taps), plan);
  const core::ConvShape& shape = problem.shape;
  const int tokens = plan.config().block_m;
  const int tap_bytes = problem.filter_layout(core::FilterOrder::taps).tap_bytes();
  const int slice_bytes = std::gcd(tap_bytes, planning::kStageBytes);
  params.tokens.rows = INT32_MAX;
  const MapElement element = map_element(problem.operands, plan.config());
  params.tokens.map = make_window_map(problem.x, shape, slice_bytes, plan.token_share(), element);

  Windows& windows = params.windows;
  for (int axis = 0; axis < 3; ++axis) windows.output[axis] = SmallDivisor(shape.output[axis]);
  windows.window_h = SmallDivisor(shape.window[1]);
  windows.window_w = SmallDivisor(shape.window[2]);
  windows.tap_slices = SmallDivisor(tap_bytes / slice_bytes);
  windows.stride = shape.stride;
  windows.dilation = shape.dilation;
  windows.pad_before = shape.pad_before;
  windows.batch_pixels = static_cast<int>(shape.pixels());
  windows.slices = shape.taps() * windows.tap_slices.value();
  windows.slice_bytes = slice_bytes;
  windows.slice_width = width_in(element, slice_bytes);
  windows.stage_slices = planning::kStageBytes / slice_bytes;

  // A slice's swizzle is as wide as the slice. With none, the leading byte offset steps 16 bytes along K.
  const uint32_t swizzle = slice_bytes == 16 ? 0 : 8 - trailing_zeros(slice_bytes);
  windows.layout = swizzle << 30 | 8 * slice_bytes / 16;
  for (int k = 0; k < 4; ++k) {
    const int offset = 32 * k / slice_bytes * tokens * slice_bytes + 32 * k % slice_bytes;
    windows.steps[k] = offset / 16 + (slice_bytes == 16 ? (tokens - 1) << 16 : 0);
  }
  return params;
}

Params halo_params(const core::ConvProblem& problem, const planning::HopperLaunch& plan) {
  const core::ConvShape& shape = problem.shape;
  const planning::HopperKernel& tile = plan.config();
  const core::MutableArray& out = problem.out.values;
  const auto grid = planning::HaloGrid::of(shape, tile.block_m, out.column_stride != 1);
  core::GemmProblem gemm = problem.gemm(core::FilterOrder::taps);
  gemm.m = grid.tiles(shape) * tile.block_m;
  Params params = params_of(gemm, plan);

  const MapElement element = map_element(problem.operands, tile);
  params.halo = Halo::of(shape, grid, core::element_bytes(problem.operands));
  params.halo.slice_width = width_in(element, planning::kStageBytes);
  params.tokens.map = make_patch_map(problem.x, grid, planning::kHaloWidth, tile.halo_length(), element);
  if (plan.tma_store) {
    const core::MutableVolume volume =
        core::channels_last(out.data, out.type, shape.batch, shape.filters, shape.output, out.row_stride);
    params.out_map = make_patch_map(volume.readable(), grid, planning::kPatchWidth,
                                    planning::kMmaRows / planning::kPatchWidth, MapElement::byte);
  }
  return params;
}

}  // namespace

Params params_of(const core::ConvProblem& problem, const planning::HopperLaunch& plan) {
  return plan.config().source == planning::HopperKernel::halo ? halo_params(problem, plan)
                                                              : window_params(problem, plan);
}

}  // namespace lowmm::cuda::hopper
