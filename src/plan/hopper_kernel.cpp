#include "plan/hopper_kernel.hpp"

#include "plan/kernels/dequant.hpp"
#include "plan/kernels/direct.hpp"
#include "plan/kernels/exact_int4.hpp"
#include "plan/kernels/fp32.hpp"
#include "plan/kernels/microscaled.hpp"
#include "plan/kernels/promoted.hpp"

namespace lowmm::planning {

std::span<const HopperKernel> hopper_kernels() {
  using namespace kernels;
  static constexpr auto kAll = join(kDirect, kPromoted, kMicroscaled, kFp32, kDequant, kExactInt4);
  return kAll;
}

}  // namespace lowmm::planning
