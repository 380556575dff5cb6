// `lowmm bench gemm --grouped` and `lowmm bench moe`, one shape at a time.
#pragma once

#include <optional>

#include "cases/grouped_shapes.hpp"
#include "cases/moe_shape.hpp"
#include "ops/kernel_bench.hpp"

namespace lowmm::bench {

// Without `layout`, a kernel takes that of its operator's name, or else the one that the shape implies.
void time_groups(const KernelBench& bench, const GroupedShape& shape, std::optional<GroupLayout> layout,
                 bool with_quantize);

// The vendor has no such layer, so its rows time only the experts' GEMMs. With `memory_gbps`, rows get
// the detail read_us: the time in which the chosen experts' bytes pass at that rate.
void time_experts(const KernelBench& bench, const MoeShape& shape, double memory_gbps);

}  // namespace lowmm::bench
