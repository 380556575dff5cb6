// How a launch learns, on the device, whether it is the one to run.
#pragma once

#include <vector_types.h>

#include "plan/convert_launch.hpp"

#ifdef __CUDACC__
#include "cuda/ptx/dependent_launch.cuh"
#endif

namespace lowmm::cuda {

struct Gate {
  const uint4* flags = nullptr;  // those of a fold; null for a launch that always runs
  bool open_if_flagged = false;

  static Gate of(planning::Gate gate, const void* workspace) {
    if (gate == planning::Gate::always) return {};
    return {static_cast<const uint4*>(workspace), gate == planning::Gate::unless_folded};
  }

#ifdef __CUDACC__
  // For whole warps.
  __device__ __forceinline__ bool is_closed() const {
    static_assert(planning::kFoldFlags == 32 * sizeof(uint4));
    if (flags == nullptr) return false;
    ptx::wait_for_previous_grid();
    const uint4 own = __ldcg(flags + threadIdx.x % 32);
    return (__any_sync(~0U, (own.x | own.y | own.z | own.w) != 0) != 0) != open_if_flagged;
  }
#endif
};

}  // namespace lowmm::cuda
