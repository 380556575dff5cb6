#include "cuda/portable/kernel_list.cuh"

namespace lowmm::cuda::portable {

KernelFunction panel_kernel(planning::PortableArithmetic arithmetic, int tile) {
  switch (arithmetic) {
    case planning::PortableArithmetic::f16: return kernel_for<HalfArithmetic<DType::f16>>(tile);
    case planning::PortableArithmetic::bf16: return kernel_for<HalfArithmetic<DType::bf16>>(tile);
    case planning::PortableArithmetic::tf32: return kernel_for<FloatArithmetic<false>>(tile);
    case planning::PortableArithmetic::tf32x3: return kernel_for<FloatArithmetic<true>>(tile);
    default: return kernel_for<IntegerArithmetic>(tile);
  }
}

}  // namespace lowmm::cuda::portable
