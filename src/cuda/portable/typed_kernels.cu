#include "cuda/portable/typed_kernel.cuh"

namespace lowmm::cuda::portable {

TypedKernel typed_kernel_for(DType element, int tile) {
  switch (element) {
    case DType::bf16: return typed_kernel_of<DType::bf16>(tile);
    case DType::f16: return typed_kernel_of<DType::f16>(tile);
    case DType::i8: return typed_kernel_of<DType::i8>(tile);
    default: return typed_fp8_kernel_for(tile);
  }
}

}  // namespace lowmm::cuda::portable
