// A matrix and its transpose in FP8, from the same read. Training needs both, since FP8 tensor cores take
// only operands whose K is contiguous, and scales that suit one orientation do not suit the other.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lowmm/context.hpp"
#include "lowmm/operand.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

// Each output has the bits that quantize() gives for its values. The formats may differ, and are FP8 with
// FP32 scales: fp8_tensor, fp8_row, fp8_group, fp8_block, e5m2_tensor or e5m2_row.
struct QuantizeTransposed {
  View source{};                // [M, K] or [B, M, K]; FP32, BF16 or FP16
  MutableOperand out{};         // of the source's shape; may be left out
  MutableOperand transposed{};  // [K, M] or [B, K, M]
  // [G], INT32 or INT64: the rows of each group of one matrix, as for Groups::sizes. `transposed` is then
  // fp8_group of [K, padded_group_rows(M, G)], in which zeros pad each group to a multiple of 128, so that no
  // two share a scale. The rows of no group come next, and then zeros. `out` may not be fp8_block.
  View group_sizes{};
};

int64_t padded_group_rows(int64_t rows, int64_t groups);

// Null data is allowed.
size_t quantize_transposed_workspace_bytes(const QuantizeTransposed& problem);

// Scales that span a row or a matrix take one more read, which finds the maxima for both outputs.
void quantize_transposed(const QuantizeTransposed& problem, const Context& context = {});

}  // namespace lowmm
