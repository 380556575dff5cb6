// Instruction cache warm-up. With few tokens a kernel's time is mostly that of fetching its instructions,
// which the weights have evicted. Under PDL it starts long before its input is ready, so it can do a dry run.
#pragma once

#include <cstdint>

#include "cuda/ptx/dependent_launch.cuh"

namespace lowmm::cuda {

// Whether a grid is so small that all its CTAs are resident and waiting while the previous kernel runs.
inline bool needs_icache_warmup(int64_t ctas, int processors) { return ctas <= processors; }

// Calls step(true) once the previous kernel has ended. With `icache_warmup`, step(false) comes before that,
// and must touch no global memory. The two share one copy of the code.
template <class Step>
__device__ __forceinline__ void after_previous_grid(bool icache_warmup, const Step& step) {
#pragma unroll 1
  for (int pass = icache_warmup ? 0 : 1; pass < 2; ++pass) {
    // The shuffle keeps the compiler from making a copy for each pass.
    const bool live = __shfl_sync(0xFFFFFFFFU, pass, 0) == 1;
    if (live) ptx::wait_for_previous_grid();
    step(live);
    __syncwarp();
  }
}

}  // namespace lowmm::cuda
