#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "lowmm/error.hpp"

namespace lowmm::cuda {

// Throws Error::device unless `status` is success. `doing` completes "CUDA failed while ...".
inline void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that a later call is not blamed for it
  throw Error(Error::device, "device",
              std::string("CUDA failed while ") + doing + ": " + cudaGetErrorString(status));
}

}  // namespace lowmm::cuda
