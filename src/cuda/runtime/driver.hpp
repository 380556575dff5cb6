#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "cuda/runtime/check.hpp"

namespace lowmm::cuda {

// A function of the driver's API, looked up at run time so that the library does not link to the driver.
template <class Function>
Function driver_function(const char* name) {
  void* found = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &found, 12040, cudaEnableDefault, nullptr),
        "looking for a function of the driver");
  if (found == nullptr) throw Error(Error::device, "device", std::string("the NVIDIA driver lacks ") + name);
  return reinterpret_cast<Function>(found);
}

}  // namespace lowmm::cuda
