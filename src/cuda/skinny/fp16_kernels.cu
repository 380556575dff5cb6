#include "cuda/skinny/kernel.cuh"

namespace lowmm::cuda::skinny {

Kernel fp16_kernel(SkinnyLoop loop, int block_m) { return kernel_of<DType::f16>(loop, block_m); }

}  // namespace lowmm::cuda::skinny
