#include "cuda/hopper/tensor_map.hpp"

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <string>

#include "cuda/runtime/driver.hpp"
#include "plan/hopper_kernel.hpp"

namespace lowmm::cuda::hopper {
namespace {

void check_map(CUresult status) {
  if (status == CUDA_SUCCESS) return;
  throw Error(Error::device, "device",
              "the driver refused a tensor map, with error " + std::to_string(status));
}

cuuint64_t wide(int64_t value) { return static_cast<cuuint64_t>(value); }

CUtensorMapDataType type_of(MapElement element) {
  return element == MapElement::tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT8;
}

struct Boxes {
  CUtensorMapDataType type;
  int64_t width;  // in elements of that type
  int rows;
  CUtensorMapSwizzle swizzle;
  CUtensorMapL2promotion promotion;
  int planes = 1;
};

// The first dimension is contiguous, and has no stride.
template <size_t kRank>
CUtensorMap encode(const void* data, const std::array<int64_t, kRank>& extents,
                   const std::array<int64_t, kRank - 1>& byte_strides, const Boxes& boxes) {
  static const auto kEncode = driver_function<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");
  std::array<cuuint64_t, kRank> dims{wide(extents[0])};
  std::array<cuuint64_t, kRank - 1> strides{};
  for (size_t i = 1; i < kRank; ++i) {
    dims[i] = wide(extents[i]);
    strides[i - 1] = wide(extents[i] > 1 ? byte_strides[i - 1] : 16);
  }
  const std::array<cuuint32_t, 5> box{static_cast<cuuint32_t>(boxes.width),
                                      static_cast<cuuint32_t>(boxes.rows),
                                      static_cast<cuuint32_t>(boxes.planes), 1, 1};
  const std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  CUtensorMap map;
  check_map(kEncode(&map, boxes.type, kRank, const_cast<void*>(data), dims.data(), strides.data(), box.data(),
                    steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, boxes.swizzle, boxes.promotion,
                    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

}  // namespace

CUtensorMap make_tensor_map(const void* data, std::array<int64_t, 3> extents, int64_t row_stride,
                            int64_t plane_stride, int box_rows, MapElement element) {
  // Where rows lie far apart, memory is faster if a miss also brings the next stage's bytes.
  const CUtensorMapL2promotion promotion = extents[0] > planning::kStageBytes
                                               ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                                               : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  extents[0] /= static_cast<int>(element);
  return encode(data, extents, {row_stride, plane_stride},
                {type_of(element), width_in(element, planning::kStageBytes), box_rows,
                 CU_TENSOR_MAP_SWIZZLE_128B, promotion});
}

CUtensorMap make_atom_map(const void* data, std::array<int64_t, 3> extents, int64_t plane_stride,
                          int box_rows) {
  // A box is at most 256 elements wide, so the map counts the widest elements there are.
  const int64_t words = extents[0] / 8;
  return encode<3>(data, {words, extents[1], extents[2]}, {extents[0], plane_stride},
                   {CU_TENSOR_MAP_DATA_TYPE_UINT64, words, box_rows, CU_TENSOR_MAP_SWIZZLE_NONE,
                    CU_TENSOR_MAP_L2_PROMOTION_L2_128B});
}

CUtensorMap make_block_scale_map(const void* data, std::array<int64_t, 3> extents, int64_t row_stride,
                                 int64_t plane_stride, int box_rows) {
  return encode(data, extents, {row_stride, plane_stride},
                {CU_TENSOR_MAP_DATA_TYPE_UINT32, planning::kScaleChunkStages, box_rows,
                 CU_TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B});
}

CUtensorMap make_patch_map(const core::Volume& x, const planning::HaloGrid& grid, int across, int along,
                           MapElement element) {
  const auto bytes = [&](int64_t count) { return core::bytes_of(x.type, count); };
  return encode<5>(x.data,
                   {bytes(x.channels) / static_cast<int>(element), x.dims[grid.across], x.dims[grid.along],
                    x.dims[0], x.outer},
                   {bytes(x.strides[grid.across]), bytes(x.strides[grid.along]), bytes(x.strides[0]),
                    bytes(x.outer_stride)},
                   {type_of(element), width_in(element, planning::kStageBytes), across,
                    CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, along});
}

CUtensorMap make_window_map(const core::Volume& x, const core::ConvShape& shape, int slice_bytes,
                            int box_rows, MapElement element) {
  static const auto kEncode = driver_function<PFN_cuTensorMapEncodeIm2col_v12000>("cuTensorMapEncodeIm2col");
  const auto bytes = [&](int64_t extent, int64_t stride) {
    return wide(extent > 1 ? core::bytes_of(x.type, stride) : 16);
  };
  // The map's dimensions run from the channels to the batch.
  std::array<cuuint64_t, 5> dims{wide(core::bytes_of(x.type, x.channels) / static_cast<int>(element)), 0, 0,
                                 0, wide(x.outer)};
  std::array<cuuint64_t, 4> strides{0, 0, 0, bytes(x.outer, x.outer_stride)};
  std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  std::array<int, 3> lower{};
  std::array<int, 3> upper{};
  for (int axis = 0; axis < 3; ++axis) {
    dims[3 - axis] = wide(x.dims[axis]);
    strides[2 - axis] = bytes(x.dims[axis], x.strides[axis]);
    steps[3 - axis] = shape.stride[axis];
    lower[2 - axis] = -shape.pad_before[axis];
    upper[2 - axis] = shape.pad_after(axis) - shape.reach(axis);
  }
  constexpr std::array kSwizzles{CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_32B,
                                 CU_TENSOR_MAP_SWIZZLE_64B, CU_TENSOR_MAP_SWIZZLE_128B};
  CUtensorMap map;
  check_map(kEncode(&map, type_of(element), 5, const_cast<void*>(x.data), dims.data(), strides.data(),
                    lower.data(), upper.data(), width_in(element, slice_bytes), box_rows, steps.data(),
                    CU_TENSOR_MAP_INTERLEAVE_NONE, kSwizzles.at(trailing_zeros(slice_bytes / 16)),
                    CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

}  // namespace lowmm::cuda::hopper
