// `lowmm bench gemm`, one shape at a time.
#pragma once

#include <string>

#include "model/weights.hpp"
#include "ops/kernel_bench.hpp"

namespace lowmm::bench {

// `weight` is null for seeded normal weights.
void time_gemm(const KernelBench& bench, const Shape& shape, const ModelWeight* weight,
               const std::string& name, bool with_quantize);

}  // namespace lowmm::bench
