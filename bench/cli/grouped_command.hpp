// `lowmm bench moe`, and the grouped part of `lowmm bench gemm`.
#pragma once

#include <memory>

#include "cases/grouped_shapes.hpp"
#include "cli/sweep.hpp"

namespace lowmm::bench {

void add_group_flags(Flags& flags, GroupFlags& own);

// Throws BadInput.
std::unique_ptr<Sweep> grouped_sweep(const GroupFlags& flags, const ShapeFlags& shapes,
                                     const BenchOptions& options, Device::Kind device);

Command moe_command();

}  // namespace lowmm::bench
