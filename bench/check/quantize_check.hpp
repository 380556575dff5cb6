#pragma once

#include "device/machine.hpp"
#include "lowmm/operand.hpp"
#include "timing/runner.hpp"

namespace lowmm::bench {

// Both are dense matrices. All of `quantized` must be finite. Its sampled rows must have the CPU
// quantizer's bits and, as that says little on a CPU, dequantize to within rounding of the source.
Verdict judge_quantized(Machine& machine, const Operand& source, const Operand& quantized);

}  // namespace lowmm::bench
