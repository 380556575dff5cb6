#include "cuda/skinny/experts.cuh"

namespace lowmm::cuda::skinny {

ExpertKernel fp16_expert_kernel(SkinnyLoop loop, bool wide) {
  return expert_kernel_of<DType::f16>(loop, wide);
}

}  // namespace lowmm::cuda::skinny
