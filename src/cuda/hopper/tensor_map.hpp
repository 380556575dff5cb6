#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

namespace lowmm::cuda::hopper {

// A rank-3 tensor of bytes, moved in boxes of 128 bytes by `box_rows` under the 128-byte swizzle.
// The stride of a side with one entry is not used.
CUtensorMap make_tensor_map(const void* data, std::array<int64_t, 3> extents, int64_t row_stride,
                            int64_t plane_stride, int box_rows);

}  // namespace lowmm::cuda::hopper
