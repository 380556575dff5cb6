// One training step of a linear layer: the forward pass, dgrad and wgrad, with all their quantization.
#pragma once

#include "ops/kernel_bench.hpp"

namespace lowmm::bench {

// BF16, and the recipes of lowmm.training.
inline constexpr std::string_view kTrainingKernels = "bf16,fp8_tensor,fp8_row,fp8_group:fp8_block";

inline std::string training_label(const Shape& shape) { return "train_" + shape.label(); }

// `shape` is the forward pass's. The vendor has rows only for kernels that quantize nothing.
void time_training(const KernelBench& bench, const Shape& shape);

}  // namespace lowmm::bench
