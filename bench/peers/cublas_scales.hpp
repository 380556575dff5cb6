// cuBLASLt's layouts for FP32 scales. No value changes: where it lacks a block shape, or a pairing of
// two, the scales are repeated over a finer one.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lowmm/format.hpp"

namespace lowmm::bench {

// The values of cublasLtMatmulMatrixScale_t, which headers before CUDA 12.9 lack.
enum class ScaleMode : int32_t {
  scalar = 0,
  tiles_of_16 = 1,
  tiles_of_32 = 2,
  outer_vector = 3,
  vector_128 = 4,
  block_128x128 = 5
};

struct ScaleLayout {
  ScaleMode mode;
  Format blocks;  // the block shape of that mode
  int64_t rows;
  int64_t k;
  int64_t row_stride;  // all three count scales
  int64_t k_stride;
  int64_t matrix_stride;

  // `other` is the format of the other operand.
  static ScaleLayout of(const Format& format, const Format& other, bool is_weights, int64_t rows, int64_t k);

  // Rearranges the dense, row-major scales of `batch` matrices in `format`.
  std::vector<float> arrange(std::span<const float> scales, const Format& format, int64_t batch) const;
};

}  // namespace lowmm::bench
