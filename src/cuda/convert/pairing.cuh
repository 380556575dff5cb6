// Lets two rewrites that share no memory run at once. Under PDL the second starts when the first has waited
// for the kernel ahead of both, and ends only after the first, so the kernel after them waits for both.
#pragma once

#include "cuda/convert/rewrite.hpp"
#include "cuda/ptx/dependent_launch.cuh"

namespace lowmm::cuda::conversion {

__device__ __forceinline__ void begin(Pairing pairing) {
  if (pairing == Pairing::first) ptx::wait_for_previous_grid();
  ptx::launch_dependents();
  if (pairing == Pairing::none) ptx::wait_for_previous_grid();
  if (pairing == Pairing::second) __threadfence();  // drops what L1 holds from before that kernel ended
}

__device__ __forceinline__ void end(Pairing pairing) {
  if (pairing == Pairing::second) ptx::wait_for_previous_grid();
}

}  // namespace lowmm::cuda::conversion
