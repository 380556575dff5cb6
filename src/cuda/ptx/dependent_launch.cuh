// Programmatic dependent launch (PDL). Below sm_90 it does nothing, and launch_kernel() keeps stream order.
#pragma once

#include "cuda/ptx/stopwatch.cuh"

namespace lowmm::cuda::ptx {

// Returns once the kernel ahead in the stream has ended and its writes are visible.
__device__ __forceinline__ void wait_for_previous_grid() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The same, and the compiler works these out before the wait.
template <class T>
__device__ __forceinline__ void wait_for_previous_grid(T*& address, int& first, int& second) {
  asm volatile("" : "+l"(address), "+r"(first), "+r"(second));
  wait_for_previous_grid();
}

// The next kernel may start once every CTA has called this or ended. It promises nothing about memory.
__device__ __forceinline__ void launch_dependents() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The opening of a kernel that has nothing to do before its inputs are ready.
__device__ __forceinline__ void launch_dependents_and_wait() {
  launch_dependents();
  wait_for_previous_grid();
}

// For a CTA with no work, which only fills the grid up to a CTA on each SM. It occupies its SM until the next
// kernel's CTAs have taken the places that the previous kernel left.
__device__ __forceinline__ void hold_place() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  constexpr int kCycles = 2400;
  wait_for_previous_grid();
  Stopwatch().sleep_until(kCycles, /*nap_ns=*/100);
#endif
}

}  // namespace lowmm::cuda::ptx
