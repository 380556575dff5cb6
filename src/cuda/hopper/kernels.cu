// Instantiates one part of the kernel list.
#include "cuda/hopper/kernels.hpp"

#include "cuda/hopper/pipeline.cuh"

namespace lowmm::cuda::hopper {
namespace {

template <int kIndex>
const void* find_kernel(int index) {
  if constexpr (kIndex < static_cast<int>(planning::kHopperKernels.size())) {
    return index == kIndex ? reinterpret_cast<const void*>(gemm_kernel<kIndex>)
                           : find_kernel<kIndex + kParts>(index);
  } else {
    return nullptr;
  }
}

}  // namespace

template <int kPart>
const void* kernel_in_part(int index) {
  return find_kernel<kPart>(index);
}

template const void* kernel_in_part<LOWMM_HOPPER_PART>(int index);

}  // namespace lowmm::cuda::hopper
