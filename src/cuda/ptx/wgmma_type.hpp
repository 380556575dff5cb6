#pragma once

#include <cstdint>

namespace lowmm::cuda::ptx {

// The element types of wgmma's A and B operands.
enum class MmaType : uint8_t { bf16, f16, e4m3_e4m3, e4m3_e5m2, e5m2_e4m3, e5m2_e5m2, tf32, i8 };

}  // namespace lowmm::cuda::ptx
