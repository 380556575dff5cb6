// Programmatic dependent launch (PDL). Below sm_90 it does nothing, and launch_kernel() keeps stream order.
#pragma once

namespace lowmm::cuda::ptx {

// Returns once the kernel ahead in the stream has ended and its writes are visible.
__device__ __forceinline__ void wait_for_previous_grid() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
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

}  // namespace lowmm::cuda::ptx
