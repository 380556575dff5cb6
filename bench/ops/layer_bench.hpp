// `lowmm bench layer`, one case at a time.
#pragma once

#include "cases/layer_case.hpp"
#include "ops/kernel_bench.hpp"

namespace lowmm::bench {

// The vendor's rows run the same GEMMs in the same order, with our quantizer. They have the kernels that the
// mode puts between them, and lack whatever it fuses. With `memory_gbps`, rows get the detail read_us: the
// time in which the weights' bytes pass at that rate.
void time_layer(const KernelBench& bench, const LayerCase& layer, double memory_gbps = 0);

}  // namespace lowmm::bench
