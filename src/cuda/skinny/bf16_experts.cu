#include "cuda/skinny/experts.cuh"

namespace lowmm::cuda::skinny {

ExpertKernel bf16_expert_kernel(SkinnyLoop loop) { return expert_kernel_of<DType::bf16>(loop); }

}  // namespace lowmm::cuda::skinny
