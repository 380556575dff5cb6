// Residual add, RMSNorm and quantization, in one pass over the activations.
#pragma once

#include <cstddef>

#include "lowmm/context.hpp"
#include "lowmm/operand.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

// y = x / sqrt(mean(x^2) + eps) x (weight + offset), along each row and in FP32.
struct RmsNorm {
  View weight{};  // [K]; FP32, BF16 or FP16
  float eps = 1e-6F;
  float offset = 0.0F;  // 1 for Gemma
};

struct NormOptions {
  View residual{};     // added to x first; the sum is rounded to the residual's type
  MutableView sum{};   // receives that sum, and may be the residual or x itself
  View input_scale{};  // one calibrated FP32 scale, which replaces the search; for nvfp4, the global scale
};

// Null data is allowed.
size_t rms_norm_workspace_bytes(const View& x, const Format& format);

// out = quantize(norm(x + residual)), for x of the shape [M, K]. An unscaled `out` may be x itself.
void rms_norm(const View& x, const RmsNorm& norm, const MutableOperand& out, const Context& context = {},
              const NormOptions& options = {});

}  // namespace lowmm
