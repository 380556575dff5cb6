#include "cuda/hopper/tensor_map.hpp"

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <string>

#include "cuda/runtime/check.hpp"
#include "plan/hopper_kernels.hpp"

namespace lowmm::cuda::hopper {
namespace {

// Looked up at run time, so that the library does not link to the driver.
PFN_cuTensorMapEncodeTiled_v12000 encoder() {
  static const auto function = [] {
    void* found = nullptr;
    check(
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault, nullptr),
        "looking for the driver's tensor maps");
    if (found == nullptr) throw Error(Error::device, "device", "the NVIDIA driver has no tensor maps");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(found);
  }();
  return function;
}

}  // namespace

CUtensorMap make_tensor_map(const void* data, std::array<int64_t, 3> extents, int64_t row_stride,
                            int64_t plane_stride, int box_rows) {
  const auto wide = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  const std::array sides{wide(extents[0]), wide(extents[1]), wide(extents[2])};
  const std::array strides{wide(extents[1] > 1 ? row_stride : 16), wide(extents[2] > 1 ? plane_stride : 16)};
  const std::array<cuuint32_t, 3> box{planning::kStageBytes, static_cast<cuuint32_t>(box_rows), 1};
  const std::array<cuuint32_t, 3> steps{1, 1, 1};
  // Where rows lie far apart, memory is faster if a miss also brings the next stage's bytes.
  const CUtensorMapL2promotion promotion = extents[0] > planning::kStageBytes
                                               ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                                               : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  CUtensorMap map;
  const CUresult status =
      encoder()(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 3, const_cast<void*>(data), sides.data(), strides.data(),
                box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw Error(Error::device, "device",
                "the driver refused a tensor map, with error " + std::to_string(status));
  }
  return map;
}

}  // namespace lowmm::cuda::hopper
