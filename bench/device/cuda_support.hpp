// CUDA's errors as exceptions, and its handles as owning pointers.
#pragma once

#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <memory>
#include <stdexcept>
#include <type_traits>

namespace lowmm::bench::cuda_support {

inline void check(cudaError_t status, const char* step) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears the error, or the next call would report it again
  throw std::runtime_error(fmt::format("CUDA failed to {}: {}", step, cudaGetErrorString(status)));
}

inline void check_launch() { check(cudaGetLastError(), "launch a kernel of the benchmark"); }

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

template <class Handle, class Create>
Owned<Handle> create(const char* step, cudaError_t (*destroy)(Handle), const Create& make) {
  Handle handle = nullptr;
  check(make(&handle), step);
  return {handle, destroy};
}

}  // namespace lowmm::bench::cuda_support
