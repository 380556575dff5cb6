#include "cuda/skinny/kernel.cuh"

namespace lowmm::cuda::skinny {

Kernel fp16_kernel(SkinnyLoop loop, bool wide) { return kernel_of<DType::f16>(loop, wide); }

}  // namespace lowmm::cuda::skinny
