#pragma once

namespace lowmm::cuda::hopper {

// The kernel list is compiled in this many parts, side by side. Kernel i is in part i % kParts.
inline constexpr int kParts = LOWMM_HOPPER_PARTS;

template <int kPart>
const void* kernel_in_part(int index);

}  // namespace lowmm::cuda::hopper
