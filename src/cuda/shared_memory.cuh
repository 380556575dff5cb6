// A CTA's dynamic shared memory, by byte offsets.
#pragma once

#include <cstdint>

namespace lowmm::cuda {

extern __shared__ __align__(1024) unsigned char shared_memory[];  // TMA's swizzle repeats every 1024

__device__ __forceinline__ uint32_t shared_address(int offset) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared_memory)) + offset;
}

template <class T>
__device__ __forceinline__ T& shared_at(int offset) {
  return *reinterpret_cast<T*>(shared_memory + offset);
}

}  // namespace lowmm::cuda
