#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

#include "core/conv_problem.hpp"
#include "plan/halo_grid.hpp"

namespace lowmm::cuda::hopper {

// What a map's x counts. TMA rounds FP32 to TF32 on its way, where wgmma would cut it off.
enum class MapElement : uint8_t { byte = 1, tf32 = 4 };

constexpr MapElement map_element(DType type, const planning::HopperKernel& kernel) {
  return type == DType::f32 && kernel.loop == planning::HopperKernel::direct ? MapElement::tf32
                                                                             : MapElement::byte;
}

constexpr int width_in(MapElement element, int bytes) { return bytes / static_cast<int>(element); }

// A rank-3 tensor of bytes, moved in boxes of 128 bytes by `box_rows` under the 128-byte swizzle. The stride
// of a dimension with one entry is not used.
CUtensorMap make_tensor_map(const void* data, std::array<int64_t, 3> extents, int64_t row_stride,
                            int64_t plane_stride, int box_rows, MapElement element = MapElement::byte);

// The same for rows that are packed atoms: a box has whole ones, and no swizzle.
CUtensorMap make_atom_map(const void* data, std::array<int64_t, 3> extents, int64_t plane_stride,
                          int box_rows);

// FP32 block scales, moved in boxes of a chunk of stages by `box_rows` under the 32-byte swizzle.
CUtensorMap make_block_scale_map(const void* data, std::array<int64_t, 3> extents, int64_t row_stride,
                                 int64_t plane_stride, int box_rows);

// The windows of a channels-last x, moved as `slice_bytes` of one tap for each of `box_rows` windows.
CUtensorMap make_window_map(const core::Volume& x, const core::ConvShape& shape, int slice_bytes,
                            int box_rows, MapElement element);

// A channels-last x, moved as 128 bytes of each pixel of a patch under the 128-byte swizzle.
CUtensorMap make_patch_map(const core::Volume& x, const planning::HaloGrid& grid, int across, int along,
                           MapElement element);

}  // namespace lowmm::cuda::hopper
