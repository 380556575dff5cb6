#include "cuda/skinny/kernel.cuh"

namespace lowmm::cuda::skinny {

Kernel bf16_kernel(SkinnyLoop loop, int block_m) { return kernel_of<DType::bf16>(loop, block_m); }

}  // namespace lowmm::cuda::skinny
