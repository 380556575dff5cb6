#include "cuda/skinny/experts.cuh"

namespace lowmm::cuda::skinny {

ExpertKernel fp16_expert_kernel(SkinnyLoop loop) { return expert_kernel_of<DType::f16>(loop); }

}  // namespace lowmm::cuda::skinny
