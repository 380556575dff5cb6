// The accumulators of one GEMM output block, from zero to the epilogue. The kernels add to them in FP32; the
// two cases in which that is not enough are handled here.
//
// INT8 x INT8 is summed without its scales, if they span K. FP32 is exact for kExactDepth such products,
// after which the accumulators move into FP64, so that the scales meet the exact integer sum.
//
// Element x scale can overflow FP32 though the other operand's scale would bring the product back, as with
// E8M0's 2^127 against 2^-127; so can a sum that a kernel keeps times a power of two. A non-finite sum of
// finite operands is therefore done again in FP64, unless A is gathered and so has no data.
#pragma once

#include <cstdint>

#include "core/problem.hpp"
#include "cpu/grid.hpp"
#include "cpu/simd/kernels.hpp"

namespace lowmm::cpu {

class Sums {
 public:
  static constexpr int64_t kExactDepth = (1 << 24) / (128 * 128);

  static bool is_integer(const core::GemmProblem& problem) {
    const auto whole_rows = [](const core::Matrix& matrix) {
      return matrix.elements.type == DType::i8 && matrix.format.block_k == 0;
    };
    return whole_rows(problem.a) && whole_rows(problem.w) && problem.k > 0;
  }
  static int64_t floats_per_sum(const core::GemmProblem& problem) { return is_integer(problem) ? 3 : 1; }

  // `memory` has room for block.rows x pitch x floats_per_sum() floats. The pitch is even, and the block has
  // at most kRunFloats rows.
  Sums(const simd::Kernels& simd, const core::GemmProblem& problem, const Block& block, float* memory,
       int64_t pitch);

  // The operands as the kernels must read them, and the accumulators.
  const core::Matrix& a() const { return a_; }
  const core::Matrix& w() const { return w_; }
  float* data() const { return sums_; }

  // Reports that K up to `k` is accumulated. An integer GEMM must report each multiple of kExactDepth.
  void reached(int64_t k) const;

  // The epilogue: adds the bias and the old output, and stores in the output's type.
  void write() const;

 private:
  void scale_totals() const;
  bool all_finite() const;
  void redo_overflows() const;

  const simd::Kernels& simd_;
  const core::GemmProblem& problem_;
  core::Matrix a_;
  core::Matrix w_;
  Block block_;
  int64_t pitch_;
  float* sums_;
  double* totals_ = nullptr;  // of an integer GEMM
};

}  // namespace lowmm::cpu
