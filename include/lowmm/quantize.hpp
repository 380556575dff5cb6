// Conversions between plain tensors and the formats. CPU and GPU give the same bits.
#pragma once

#include <cstddef>

#include "lowmm/context.hpp"
#include "lowmm/operand.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

// Both are FP32 and lie on the operands' device. Give at most one.
struct QuantizeOptions {
  View scale_ub{};  // one value, which caps each block's amax
  View scale{};     // calibrated scales, which replace the search: one value, or one for each block
};

// Null data is allowed.
size_t quantize_workspace_bytes(const View& source, const Format& format);

// `source` is FP32, BF16 or FP16. An unscaled format is a plain cast.
void quantize(const View& source, const MutableOperand& out, const Context& context = {},
              const QuantizeOptions& options = {});

// `out` is FP32, BF16 or FP16. The source may be packed.
void dequantize(const Operand& source, const MutableView& out, const Context& context = {});

}  // namespace lowmm
