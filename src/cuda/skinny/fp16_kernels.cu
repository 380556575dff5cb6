#include "cuda/skinny/kernel.cuh"

namespace lowmm::cuda::skinny {

Kernel fp16_kernel(SkinnyLoop loop) { return kernel_of<DType::f16>(loop); }

}  // namespace lowmm::cuda::skinny
