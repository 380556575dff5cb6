// A conditional launch: how a kernel learns, on the device, whether it is the one to run.
#pragma once

#include <vector_types.h>

#include "plan/convert_launch.hpp"

#ifdef __CUDACC__
#include "cuda/ptx/dependent_launch.cuh"
#endif

namespace lowmm::cuda {

struct ConditionFlags {
  const uint4* flags = nullptr;  // written by mx_to_rowwise; null for a launch that always runs
  bool runs_if_flagged = false;

  static ConditionFlags of(planning::LaunchCondition condition, const void* workspace) {
    if (condition == planning::LaunchCondition::always) return {};
    return {static_cast<const uint4*>(workspace), condition == planning::LaunchCondition::unless_rowwise};
  }

#ifdef __CUDACC__
  // Whether this launch has nothing to do. Whole warps must call it.
  __device__ __forceinline__ bool skips() const {
    static_assert(planning::kRowwiseFlags == 32 * sizeof(uint4));
    if (flags == nullptr) return false;
    ptx::wait_for_previous_grid();
    const uint4 own = __ldcg(flags + threadIdx.x % 32);
    return (__any_sync(~0U, (own.x | own.y | own.z | own.w) != 0) != 0) != runs_if_flagged;
  }
#endif
};

}  // namespace lowmm::cuda
