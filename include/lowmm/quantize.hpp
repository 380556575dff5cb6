// Conversions between plain tensors and the formats. CPU and GPU give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lowmm/context.hpp"
#include "lowmm/operand.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

// How an MX block's exponent follows from its amax. Only rceil and ceil never clip.
enum class ScaleRounding : uint8_t { rceil, floor, ceil, even };

// The scale of INT4 without offsets. The second rule is FBGEMM's, and clips a positive amax to 7.
enum class Int4Rule : uint8_t { amax_over_7, amax_over_8 };

// The views are FP32 and lie on the operands' device. An option that the format has no use for is refused.
struct QuantizeOptions {
  View scale_ub{};  // one value, which caps each block's amax
  View scale{};     // calibrated scales, which replace the search: one value, or one for each block
  ScaleRounding rounding = ScaleRounding::rceil;
  Int4Rule int4_rule = Int4Rule::amax_over_7;
  View global_scale{};  // calibrated, which saves a pass over the source: one value, or [B]
};

// Null data is allowed.
size_t quantize_workspace_bytes(const View& source, const Format& format);

// `source` is FP32, BF16 or FP16. An unscaled format is a plain cast.
void quantize(const View& source, const MutableOperand& out, const Context& context = {},
              const QuantizeOptions& options = {});

// `out` is FP32, BF16 or FP16. The source may be packed.
void dequantize(const Operand& source, const MutableView& out, const Context& context = {});

}  // namespace lowmm
