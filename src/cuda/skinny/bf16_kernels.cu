#include "cuda/skinny/kernel.cuh"

namespace lowmm::cuda::skinny {

Kernel bf16_kernel(SkinnyLoop loop, bool wide) { return kernel_of<DType::bf16>(loop, wide); }

}  // namespace lowmm::cuda::skinny
