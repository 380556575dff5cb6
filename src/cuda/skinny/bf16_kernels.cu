#include "cuda/skinny/kernel.cuh"

namespace lowmm::cuda::skinny {

Kernel bf16_kernel(SkinnyLoop loop) { return kernel_of<DType::bf16>(loop); }

}  // namespace lowmm::cuda::skinny
