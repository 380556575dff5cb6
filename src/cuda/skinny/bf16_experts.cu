#include "cuda/skinny/experts.cuh"

namespace lowmm::cuda::skinny {

ExpertKernel bf16_expert_kernel(SkinnyLoop loop, bool wide) {
  return expert_kernel_of<DType::bf16>(loop, wide);
}

}  // namespace lowmm::cuda::skinny
