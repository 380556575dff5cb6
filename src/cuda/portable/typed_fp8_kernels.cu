#include "cuda/portable/typed_kernel.cuh"

namespace lowmm::cuda::portable {

TypedKernel typed_fp8_kernel_for(int tile) { return typed_kernel_of<DType::e4m3>(tile); }

}  // namespace lowmm::cuda::portable
